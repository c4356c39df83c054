"""The size of the traced programs, on which compile time and run time depend.

A fixed parameter that becomes a JAX array, or tracers that no longer stack, change no value. Only
these counts show it. Nothing here compiles.
"""

import jax
import numpy as np
import pytest
import sacc
from jax.extend.core import ClosedJaxpr, Jaxpr

import limberjax as lj
from limberjax.projection import kernels

# Equations of the log-likelihood and of its gradient, with JAX 0.10.2.
EQUATION_COUNTS = {"des": (1674, 4161), "lsst": (6507, 14145)}
# The counts are up to 8% higher with JAX 0.10.0, and up to 9% lower with 0.12. Tracing the fixed
# cosmological parameters of DES Y1 adds 40%.
MAX_GROWTH = 1.02 if jax.__version__ == "0.10.2" else 1.12

Z = np.linspace(0, 2, 101)
LENS_NAMES, SOURCE_NAMES = ["lens0", "lens1", "lens2"], ["source0", "source1"]


def iterate_equations(jaxpr):
    """Yield the equations of `jaxpr` and of the programs nested in it."""
    for equation in jaxpr.eqns:
        yield equation
        for value in jax.tree.leaves(list(equation.params.values())):
            if isinstance(value, ClosedJaxpr | Jaxpr):
                yield from iterate_equations(getattr(value, "jaxpr", value))


def count_equations(function, analysis):
    jaxpr = jax.make_jaxpr(function)(analysis.vector(analysis.centre)).jaxpr
    return sum(1 for _ in iterate_equations(jaxpr))


@pytest.fixture(scope="module")
def lsst_config(tmp_path_factory):
    """A small config with the models of examples/lsst_y10."""
    contents = sacc.Sacc()
    for index, name in enumerate(LENS_NAMES):
        nz = np.exp(-(((Z - 0.4 - 0.2 * index) / 0.08) ** 2))
        contents.add_tracer("NZ", name, Z, nz, quantity="galaxy_density")
    for index, name in enumerate(SOURCE_NAMES):
        nz = np.exp(-(((Z - 0.7 - 0.3 * index) / 0.2) ** 2))
        contents.add_tracer("NZ", name, Z, nz, quantity="galaxy_shear")
    spectra = [("cl_00", name, name) for name in LENS_NAMES]
    spectra += [("cl_0e", lens, source) for lens in LENS_NAMES for source in SOURCE_NAMES]
    spectra += [("cl_ee", "source0", source) for source in SOURCE_NAMES]
    for spectrum in spectra:
        contents.add_ell_cl(*spectrum, [20.0, 60.0, 200.0, 600.0], np.full(4, 1e-7))
    contents.add_covariance(np.diag((0.2 * contents.mean) ** 2))
    path = tmp_path_factory.mktemp("program_size") / "data.fits"
    contents.save_fits(str(path))
    ranges = {
        "Omega_m": [0.2, 0.45],
        "Omega_b": [0.035, 0.065],
        "h": [0.58, 0.8],
        "n_s": [0.87, 1.07],
        "sigma8": [0.6, 1.0],
        "w0": [-1.5, -0.7],
        "wa": [-1.0, 0.5],
        "m_nu": [0, 0.6],
        "log10_T_AGN": [7.3, 8.3],
        "A_IA": [-5, 5],
        "alpha_IA": [-5, 5],
    }
    for name in LENS_NAMES + SOURCE_NAMES:
        ranges |= {f"{name}_dz": [-0.01, 0.01], f"{name}_stretch": [0.9, 1.1]}
    for name in LENS_NAMES:
        ranges |= {f"{name}_b": [0.25, 1.65], f"{name}_s": [0, 1]}
    ranges |= {f"{name}_m": [-0.01, 0.01] for name in SOURCE_NAMES}
    return {
        "data": {"sacc": str(path)},
        "model": {"linear": "emulator", "nonlinear": "hmcode", "limber_above": 100},
        "tracers": {"lens*": {"bias": "inverse_growth", "rsd": True}},
        "parameters": {name: {"uniform": bounds} for name, bounds in ranges.items()},
    }


@pytest.fixture(scope="module")
def lsst(lsst_config):
    return lj.Analysis.from_dict(lsst_config)


@pytest.mark.parametrize("name", EQUATION_COUNTS)
def test_equation_count_of_value_and_gradient(name, request):
    analysis = request.getfixturevalue(name)
    value = analysis.log_likelihood_of_vector
    for function, expected in zip([value, jax.grad(value)], EQUATION_COUNTS[name], strict=True):
        # The lower bound keeps the upper one tight: update the counts after an improvement.
        assert 0.85 * expected < count_equations(function, analysis) < MAX_GROWTH * expected


@pytest.mark.parametrize(("name", "expected"), [("des", [4, 5]), ("lsst", [2, 3])])
def test_lenses_and_sources_each_stack_into_one_batch(name, expected, request, monkeypatch):
    analysis, batches = request.getfixturevalue(name), []
    batch_class = kernels.TracerBatch

    def record_batch(*args, **kwargs):
        batches.append(batch_class(*args, **kwargs))
        return batches[-1]

    monkeypatch.setattr(kernels, "TracerBatch", record_batch)
    count_equations(lambda vector: analysis.theory_of_vector(vector), analysis)
    assert sorted(len(batch.tracer_indices) for batch in batches) == expected
    assert all(batch.perturbation_terms is None for batch in batches)


def test_each_fixed_extension_parameter_is_left_out_of_the_program(small_config):
    def count_with(**parameters):
        config = small_config | {"parameters": small_config["parameters"] | parameters}
        analysis = lj.Analysis.from_dict(config | {"model": model})
        return count_equations(analysis.theory_of_vector, analysis)

    model = {"linear": "emulator", "limber_above": 0}
    fixed_count = count_with()
    for name, bounds in {"w0": [-1.2, -0.8], "Omega_k": [0, 0.05], "m_nu": [0, 0.2]}.items():
        assert count_with(**{name: {"uniform": bounds}}) > fixed_count + 50, name
