"""One-loop bias and TATT at LSST Y10 size: what they add, and CCL with FAST-PT beside them."""

import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np
import yaml
from timing import interleaved_medians, nearby_points, seconds

# isort: split
import ccl_reference
import loops_reference as reference
from pyccl import nl_pt

import limberjax as lj
from limberjax.data.measurements import group_rows_by_spectrum
from limberjax.workflows.sources import PRESETS

warnings.filterwarnings("ignore", "EulerianPTCalculators assume linear galaxy bias")
BIASES = {"b": 1.6, "b2": 0.5, "bs": -0.3, "b3nl": 0.6, "bk2": 0.2}
TATT = {"A_IA": 1.0, "alpha_IA": -1.0, "A2_IA": -1.4, "alpha2_IA": -2.0, "b_TA": 1.0}


def survey_config(folder):
    """The preset's data, with a model that CCL has too."""
    survey = yaml.safe_load(PRESETS["lsst_y10"].read_text())
    survey |= {
        "model": {"linear": "eisenstein_hu", "limber_above": 0},
        "tracers": {},
        "parameters": {f"lens{index}_b": BIASES["b"] for index in range(10)},
        "truth": {},
    }
    (folder / "survey.yaml").write_text(yaml.safe_dump(survey))
    lj.simulate(folder / "survey.yaml", folder / "data.fits")
    return {"data": {"sacc": folder / "data.fits"}, "model": survey["model"]}


def analysis(config, loops, lenses=10, sources=5):
    centres = ccl_reference.DEFAULTS | dict(list(TATT.items())[: None if loops else 2])
    for index in range(lenses):
        centres |= {f"lens{index}_{term}": BIASES[term] for term in (BIASES if loops else "b")}
    drop = [f"lens{index}" for index in range(lenses, 10)]
    drop += [f"source{index}" for index in range(sources, 5)]
    priors = {name: {"normal": [x, 0.02 * abs(x)]} for name, x in centres.items()}
    return lj.Analysis.from_dict(
        config | {"data": config["data"] | {"drop": drop}, "parameters": priors}
    )


def with_ccl(measurements, params, calculator):
    cosmo = ccl_reference.cosmology(**{name: params[name] for name in ccl_reference.DEFAULTS})
    calculator.update_ingredients(cosmo)
    ratio, parts = (1 + reference.Z) / 1.62, {}
    a1 = params["A_IA"] * ratio ** params["alpha_IA"]
    a2 = params["A2_IA"] * ratio ** params["alpha2_IA"]
    for name, table in measurements.tracers.items():
        if name.startswith("lens"):
            biases = {term: params[f"{name}_{term}"] for term in BIASES}
            parts[name] = reference.lens(cosmo, table.z, table.nz, b1=biases.pop("b"), **biases)
        else:
            amplitudes = {"a1": a1, "a2": a2, "a1delta": params["b_TA"] * a1}
            parts[name] = reference.source(cosmo, table.z, table.nz, **amplitudes)
    theory = np.empty(len(measurements.points))
    for (_, first, second), rows in group_rows_by_spectrum(measurements.points).items():
        ell = np.array([measurements.points[row].scale for row in rows])
        theory[rows] = reference.spectrum(cosmo, calculator, parts[first], parts[second], ell)
    return theory


with tempfile.TemporaryDirectory() as scratch:
    config = survey_config(Path(scratch))
    models = {
        "linear bias and NLA": analysis(config, loops=False),
        "loops": analysis(config, loops=True),
        "loops, 2 + 2 bins": analysis(config, loops=True, lenses=2, sources=2),
    }
contenders = {}
for name, model in models.items():
    vectors = [model.vector(point) for point in nearby_points(model.centre)]
    value = jax.jit(model.log_likelihood_of_vector)
    gradient = jax.jit(jax.value_and_grad(model.log_likelihood_of_vector))
    print(
        f"{name}: {len(model.data)} points, {len(vectors[0])} parameters; "
        f"the gradient compiles in {seconds(gradient, vectors[0]):.1f} s"
    )
    value(vectors[0])
    contenders |= {f"{name}: value": (value, vectors), f"{name}: gradient": (gradient, vectors)}

model, default = models["loops"], nl_pt.EulerianPTCalculator(with_NC=True, with_IA=True)
contenders["CCL + FAST-PT: value"] = (
    lambda point: with_ccl(model.measurements, point, default),
    nearby_points(model.centre),
)
times = interleaved_medians(contenders, rounds=5)
for name, median in times.items():
    print(f"{name}: {1e3 * median:.2f} ms")
print(
    f"CCL's value over our gradient: {times['CCL + FAST-PT: value'] / times['loops: gradient']:.0f}"
)

ours = np.asarray(model.theory(model.centre))
for name, calculator in [("default", default), ("fine", reference.calculator(None))]:
    difference = with_ccl(model.measurements, model.centre, calculator) - ours
    chi2 = model.likelihood.chi2(model.data + difference)
    print(f"Delta chi2 from CCL on {name} grids: {chi2:.3f}")
