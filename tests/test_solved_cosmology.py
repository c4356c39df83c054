"""`SolvedCosmology`: the methods of `Cosmology`, on tables that are solved once."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.cosmology import detect_reads
from limberjax.cosmology_tables import READS

FITTED = lj.Cosmology(linear=lj.BBKS(), nonlinear=None)
Z = np.array([0.0, 0.7])
ARGUMENTS = {
    "hubble": (Z,),
    "comoving_distance": (Z,),
    "transverse_comoving_distance": (Z,),
    "angular_diameter_distance": (Z,),
    "luminosity_distance": (Z,),
    "redshift_at_distance": (2000.0,),
    "growth_factor": (Z,),
    "growth_rate": (Z,),
    "sigma8": (Z,),
    "fsigma8": (Z,),
    "sigma": (10.0, Z),
    "linear_power": (0.1, Z),
    "power": (0.1, Z),
}


def call_all_methods(cosmology):
    return {name: getattr(cosmology, name)(*values) for name, values in ARGUMENTS.items()}


@pytest.fixture
def spectrum_calls(monkeypatch):
    """A list that gains an entry each time that BBKS is solved."""
    calls, transfer = [], lj.BBKS.transfer
    monkeypatch.setattr(lj.BBKS, "transfer", lambda *args: calls.append(1) or transfer(*args))
    return calls


def test_has_every_public_method_of_cosmology_with_the_same_arguments():
    methods = inspect.getmembers(lj.Cosmology, inspect.isfunction)
    public = {name: method for name, method in methods if not name.startswith("_")}
    assert ARGUMENTS.keys() < public.keys()
    for name, method in public.items():
        actual = inspect.signature(getattr(lj.SolvedCosmology, name))
        assert actual.parameters == inspect.signature(method).parameters, name


def test_values_equal_those_of_cosmology():
    def evaluate_both(Omega_k):
        cosmology = FITTED.replace(Omega_k=Omega_k, nonlinear=lj.Halofit())
        return call_all_methods(cosmology.solve("nonlinear")), call_all_methods(cosmology)

    actual, expected = jax.jit(evaluate_both)(0.05)
    for name in ARGUMENTS:
        assert_allclose(actual[name], expected[name], rtol=1e-10, equal_nan=False, err_msg=name)


def test_linear_model_is_solved_once_and_only_if_declared(spectrum_calls):
    jax.eval_shape(lambda: FITTED.solve("sigma8").fsigma8(Z))
    assert not spectrum_calls
    jax.eval_shape(lambda: call_all_methods(FITTED.solve("nonlinear")))
    assert len(spectrum_calls) == 1


@pytest.mark.parametrize(
    ("reads", "method", "missing"),
    [
        ((), "growth_rate", "growth"),
        (["background", "growth"], "fsigma8", "sigma8"),
        ("sigma8", "linear_power", "linear"),
        ("linear", "power", "nonlinear"),
    ],
)
def test_undeclared_read_raises(reads, method, missing):
    with pytest.raises(lj.InputError, match=f"Add '{missing}' to reads"):
        jax.eval_shape(lambda: getattr(FITTED.solve(reads), method)(*ARGUMENTS[method]))


def test_unknown_entry_of_reads_raises():
    with pytest.raises(lj.InputError, match=r"'non-linear'\. Did you mean 'nonlinear'"):
        FITTED.solve("non-linear")


def test_only_the_models_that_are_read_are_range_checked():
    outside_emulator = lj.Cosmology(h=0.4)
    jax.eval_shape(lambda: outside_emulator.solve("sigma8").fsigma8(Z))
    with pytest.raises(lj.InputError, match=r"h = 0\.4 .* Emulator"):
        jax.eval_shape(lambda: outside_emulator.solve().linear_power(0.1))
    owners = {reads: dict(outside_emulator.collect_limits(reads)) for reads in READS}
    assert [len(owners[reads]) for reads in READS] == [1, 1, 1, 2, 3]


def test_concrete_value_out_of_range_raises_and_traced_value_gives_nan():
    with pytest.raises(lj.InputError, match="z = -1"):
        jax.eval_shape(lambda: FITTED.solve("background").hubble(-1.0))

    def compute_hubble(Omega_b, z):
        return FITTED.replace(Omega_b=Omega_b).solve("background").hubble(z)

    hubble = jax.jit(jax.vmap(compute_hubble))(np.array([0.05, 0.5, 0.05]), np.array([0, 0, -0.1]))
    assert_allclose(hubble, [100 * FITTED.params.h, np.nan, np.nan])


@pytest.mark.parametrize("reads", [None, "nonlinear"])
def test_first_use_inside_scan_cond_or_jit_leaks_no_tracer(reads):
    def compute_total(sigma8):
        solved = FITTED.replace(sigma8=sigma8).solve(reads)

        def compute_terms(z):
            return solved.hubble(z) + solved.fsigma8(z) + solved.power(0.1, z)

        scanned = jax.lax.map(compute_terms, Z).sum()
        branched = jax.lax.cond(sigma8 > 0, compute_terms, jnp.zeros_like, 0.5)
        return scanned + branched + jax.jit(compute_terms)(0.5) + compute_terms(0.5)

    with jax.checking_leaks():
        jax.make_jaxpr(jax.grad(compute_total))(0.8)


def test_can_be_passed_to_jit_and_to_angular_cl():
    def compute_ratios(h):
        cosmology = FITTED.replace(h=h)
        solved, tracer = cosmology.solve("nonlinear"), lj.CMBLensing()
        spectra = [lj.angular_cl(one, tracer, tracer, 100.0) for one in (solved, cosmology)]
        return spectra[0] / spectra[1], jax.jit(lambda one: one.hubble(0.0))(solved) / (100 * h)

    assert_allclose(jax.jit(compute_ratios)(0.7), 1, rtol=1e-12)


@pytest.mark.parametrize(
    ("changes", "function", "expected"),
    [
        ({}, lambda cosmo: cosmo.hubble(0.0), "background"),
        ({}, lambda cosmo: jax.lax.map(cosmo.growth_rate, Z), "growth"),
        ({}, lambda cosmo: cosmo.fsigma8(Z), "sigma8"),
        ({"A_s": 2e-9}, lambda cosmo: cosmo.fsigma8(Z), "linear"),
        ({}, lambda cosmo: cosmo.replace(h=0.7).sigma(8.0), "linear"),
        ({}, lambda cosmo: lj.angular_cl(cosmo, *[lj.CMBLensing()] * 2, 100.0), "nonlinear"),
    ],
)
def test_detect_reads_finds_the_fewest(changes, function, expected):
    reads = detect_reads(FITTED.replace(**changes), function)
    assert reads == set(READS[: READS.index(expected) + 1])
