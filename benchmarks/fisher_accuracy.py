"""LSST Y1 Fisher errors against central differences through CCL, at two sizes of step.

python benchmarks/fisher_accuracy.py [eisenstein_hu] [emulator]
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import pyccl as ccl
import timing  # noqa: F401

import limberjax as lj

import ccl_fisher  # isort: skip
import ccl_reference  # isort: skip

# The preset has the emulator and massive neutrinos, which the fitting formula lacks.
CAMB = {"transfer": "boltzmann_camb", "m_nu": 0.06}
CAMB["extra_parameters"] = {"camb": {"dark_energy_model": "ppf", "kmax": 30}}
MODELS = {
    "eisenstein_hu": ({"model": {"linear": "eisenstein_hu"}, "parameters": {"m_nu": None}}, {}),
    "emulator": ({}, CAMB),
}

ccl_reference.raise_accuracy()
# CAMB takes at most 256 redshifts.
ccl.spline_params.A_SPLINE_NA_PK, ccl.spline_params.A_SPLINE_NLOG_PK = 80, 20
for model in sys.argv[1:] or MODELS:
    changes, settings = MODELS[model]
    with tempfile.TemporaryDirectory() as folder:
        analysis, truth = ccl_fisher.lsst_y1(Path(folder), changes)
    forecast = lj.fisher(analysis, truth, ignore_bounds=True)
    ours = forecast.errors | {"merit": forecast.figure_of_merit()}
    theory = ccl_fisher.theory_function(analysis, partial(ccl_reference.cosmology, **settings))
    fine, coarse = (ccl_fisher.errors(analysis, theory, truth, factor) for factor in (0.5, 1))
    print(f"{model:14}{'ours':>11}{'CCL':>11}{'ours / CCL':>12}{'twice the step':>16}")
    for name, theirs in fine.items():
        print(
            f"{name:14}{ours[name]:11.4g}{theirs:11.4g}{ours[name] / theirs - 1:+12.2%}"
            f"{coarse[name] / theirs - 1:+16.2%}"
        )
    worst = max(abs(ours[name] / fine[name] - 1) for name in truth)
    print(f"largest difference of an error: {worst:.2%} (at most 1%)", flush=True)
