"""A Fisher matrix of the LSST Y1 preset from central differences through CCL."""

from functools import cache

import ccl_reference
import numpy as np
import pyccl as ccl
import yaml
from shared_data import merged

import limberjax as lj
from limberjax.workflows.sources import PRESETS

# About a third of each marginal error. The theory is at most quadratic in the other parameters.
STEPS = {"Omega_m": 4e-3, "Omega_b": 1.5e-3, "h": 0.01, "n_s": 5e-3, "sigma8": 6e-3}
STEPS |= {"w0": 0.04, "wa": 0.1, "alpha_IA": 0.05, "dz": 3e-3}
COSMOLOGICAL = ("Omega_m", "Omega_b", "h", "n_s", "sigma8", "w0", "wa")


def lsst_y1(folder, changes):
    """The preset's analysis under Limber's approximation, and its true parameters."""
    survey = yaml.safe_load(PRESETS["lsst_y1"].read_text())
    survey = merged(merged(survey, {"model": {"limber_above": 0}}), changes)
    (folder / "survey.yaml").write_text(yaml.safe_dump(survey, sort_keys=False))
    truth = lj.simulate(folder / "survey.yaml", folder / "y1.fits")
    analysis = lj.Analysis.from_file(folder / "y1.yaml")
    return analysis, {name: truth[name] for name in analysis.parameter_names}


def theory_function(analysis, cosmology):
    """CCL's data vector, which recomputes only what a changed parameter reaches."""
    points, tables = analysis.measurements.points, analysis.measurements.tracers
    pairs = {point.tracers: [] for point in points}
    for row, point in enumerate(points):
        pairs[point.tracers].append(row)

    @cache
    def cosmo(values):
        return cosmology(**dict(zip(COSMOLOGICAL, values, strict=True)))

    @cache
    def tracer(values, name, dz, amplitude, slope):
        z, nz = ccl_reference.shifted(tables[name].z, tables[name].nz, dz, 1600)
        if name.startswith("lens"):
            bias = z, 1 / cosmo(values).growth_factor(1 / (1 + z))
            return ccl.NumberCountsTracer(cosmo(values), dndz=(z, nz), bias=bias, has_rsd=False)
        alignment = z, amplitude * ((1 + z) / 1.62) ** slope
        return ccl.WeakLensingTracer(cosmo(values), dndz=(z, nz), ia_bias=alignment, n_samples=400)

    @cache
    def spectrum(values, first, second):
        ell = [points[row].scale for row in pairs[first[0], second[0]]]
        return ccl.angular_cl(cosmo(values), tracer(values, *first), tracer(values, *second), ell)

    def theory(p):
        vector, values = np.empty(len(points)), tuple(p[name] for name in COSMOLOGICAL)
        for pair, rows in pairs.items():
            keys, factor = [], 1
            for name in pair:
                is_lens = name.startswith("lens")
                alignment = (0, 0) if is_lens else (p["A_IA"], p["alpha_IA"])
                keys.append((name, p[f"{name}_dz"], *alignment))
                factor *= p[f"{name}_b"] if is_lens else 1 + p[f"{name}_m"]
            vector[rows] = factor * spectrum(values, *keys)
        return vector

    return theory


def errors(analysis, theory, truth, step_factor):
    """Marginal errors, with the normal priors, and the w0-wa figure of merit."""
    rows = []
    for name, value in truth.items():
        if name in COSMOLOGICAL or name == "alpha_IA" or name.endswith("_dz"):
            step = step_factor * STEPS["dz" if name.endswith("_dz") else name]
        else:
            step = 0.1
        ahead, behind = (theory(truth | {name: value + sign * step}) for sign in (1, -1))
        rows.append((ahead - behind) / (2 * step))
    sd = np.sqrt(np.diag(analysis.covariance))
    rows = np.array(rows) / sd
    priors = [prior.normal[1] ** -2 if prior.normal else 0 for prior in analysis.priors.values()]
    matrix = rows @ np.linalg.solve(analysis.covariance / np.outer(sd, sd), rows.T)
    covariance = np.linalg.inv(matrix + np.diag(priors))
    pair = [list(truth).index(name) for name in ("w0", "wa")]
    merit = np.linalg.det(covariance[np.ix_(pair, pair)]) ** -0.5
    return dict(zip(truth, np.sqrt(np.diag(covariance)), strict=True)) | {"merit": merit}
