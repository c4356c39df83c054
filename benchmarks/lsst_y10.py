"""The LSST Y10 example's accuracy and speed: python benchmarks/lsst_y10.py CONFIG

CONFIG is the one that `limberjax simulate examples/lsst_y10/survey.yaml` writes.
"""

import sys

import jax
import numpy as np
import pyccl as ccl
import yaml
from timing import interleaved_medians, nearby_points, seconds

# isort: split
import ccl_reference
import shared_data

import limberjax as lj
from limberjax.data.measurements import group_rows_by_spectrum

COSMOLOGICAL = ("Omega_m", "Omega_b", "h", "n_s", "sigma8", "w0", "wa", "m_nu")


def ccl_tracer(cosmo, name, table, p):
    mean = np.trapezoid(table.z * table.nz, table.z) / np.trapezoid(table.nz, table.z)
    z = mean + p[f"{name}_dz"] + (table.z - mean) * p[f"{name}_stretch"]
    z, nz = z[z >= 0], table.nz[z >= 0]
    if name.startswith("source"):
        alignment = z, p["A_IA"] * ((1 + z) / 1.62) ** p["alpha_IA"]
        return ccl.WeakLensingTracer(cosmo, dndz=(z, nz), ia_bias=alignment)
    bias, slope = p[f"{name}_b"] / cosmo.growth_factor(1 / (1 + z)), p[f"{name}_s"] + 0 * z
    return ccl.NumberCountsTracer(
        cosmo, dndz=(z, nz), bias=(z, bias), has_rsd=True, mag_bias=(z, slope)
    )


def with_ccl(analysis, p, exact_shear=False):
    """CCL and CAMB at their default accuracy. Only spectra with a lens pay for FKEM, by default."""
    camb = {"halofit_version": "mead2020_feedback", "HMCode_logT_AGN": p["log10_T_AGN"]}
    cosmo = ccl_reference.cosmology(
        "boltzmann_camb",
        "camb",
        extra_parameters={"camb": camb | {"dark_energy_model": "ppf", "kmax": 100}},
        **{name: p[name] for name in COSMOLOGICAL},
    )
    points, tables = analysis.measurements.points, analysis.measurements.tracers
    tracers = {name: ccl_tracer(cosmo, name, table, p) for name, table in tables.items()}
    theory = np.empty(len(points))
    for (_, *pair), rows in group_rows_by_spectrum(points).items():
        exact = exact_shear or any(name.startswith("lens") for name in pair)
        theory[rows] = np.prod([1 + p.get(f"{name}_m", 0) for name in pair]) * ccl.angular_cl(
            cosmo,
            *map(tracers.get, pair),
            np.array([points[row].scale for row in rows]),
            l_limber=int(analysis.config.model.limber_above * exact) or -1,
        )
    return theory


analysis = lj.Analysis.from_file(sys.argv[1])
survey = yaml.safe_load((shared_data.REPOSITORY / "examples/lsst_y10/survey.yaml").read_text())
truth = analysis.centre | survey["truth"]
points = nearby_points(truth)
vectors = [analysis.vector(point) for point in points]
gradient = jax.jit(jax.value_and_grad(analysis.log_likelihood_of_vector))
print(f"{len(analysis.data)} points and {len(truth)} parameters")
print(f"the gradient compiles in {seconds(gradient, vectors[0]):.0f} s")
contenders = {
    "value and gradient": (gradient, vectors),
    "CCL + CAMB's value": (lambda point: with_ccl(analysis, point), points),
}
ours, theirs = interleaved_medians(contenders, rounds=3).values()
print(
    f"value and gradient {1e3 * ours:.1f} ms; CCL + CAMB's value {theirs:.1f} s: "
    f"{theirs / ours:.0f} times as long (at least 300)",
    flush=True,
)


def delta_chi2(first, second):
    return analysis.likelihood.delta_chi2(first - second)


limber = lj.Analysis(analysis.config.with_limber_above(0.0))
for label, model, point in [
    ("Limber's approximation in both", limber, truth),
    ("exact, with massless neutrinos", analysis, truth | {"m_nu": 0.0}),
    ("exact", analysis, truth),
]:
    difference = delta_chi2(with_ccl(model, point, exact_shear=True), model.theory(point))
    print(f"delta chi2 from CCL + CAMB, {label}: {difference:.2f}")
doubled = analysis.config.model.model_copy(update={"accuracy": 2.0})
finer = lj.Analysis(analysis.config.model_copy(update={"model": doubled}))
changes = [delta_chi2(finer.theory(p), analysis.theory(p)) for p in [truth, *points[:10]]]
print(
    f"delta chi2 from doubled accuracy: {changes[0]:.4f} at the truth, and at most "
    f"{max(changes):.4f} at ten points near it (under 0.1)"
)
