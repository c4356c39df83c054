"""The sampler and the evidence on posteriors with several modes, and on a funnel."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import yaml
from analytic_targets import (
    MIXTURE_PRIOR,
    Toy,
    build_funnel,
    build_two_modes,
    compute_mixture_log_density,
)
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import limberjax as lj
from limberjax.inference import chains, mode_search, workers
from limberjax.inference import sampler as sampler_module
from limberjax.inference.blocks import Schedule, convert_rows
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.evidence import estimate_evidence
from limberjax.inference.kernels import KERNELS
from limberjax.inference.mixture import Mixture
from limberjax.inference.mode import find_maximum
from limberjax.inference.sampler import SamplerOptions, run_chains
from limberjax.inference.transport import Transport
from limberjax.parameters.priors import Prior
from limberjax.report.tables import format_convergence_report
from limberjax.run_storage.checkpoint import Checkpoint

SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
PAIR = np.array([0.7, 0.3]), np.array([[-1.0, 0.5], [1.5, 0.0]]), np.array([[0.05], [0.02]])

ONE_SHEAR_BIN = {
    "survey": {
        "sky_fraction": 0.12,
        "bands": {"ell": [300, 1420], "count": 10},
        "samples": {
            "source": {
                "kind": "shear",
                "nz": {"smail": {"z0": 0.45}},
                "per_arcmin2": 10,
                "bins": [0.2, 0.43],
                "scatter": 0.08,
                "ellipticity": 0.27,
            }
        },
    },
    "model": {"linear": "eisenstein_hu", "limber_above": 0},
    "parameters": {"sigma8": {"normal": [0.81, 0.006]}, "A_IA": {"uniform": [-5, 5]}},
    "truth": {"A_IA": -1.0},
}


def build_workers(target):
    return workers.LocalWorkers(CompiledSampler(target))


@pytest.fixture(scope="module")
def pair():
    target = Toy([Prior(uniform=(-3, 3))] * 2, partial(compute_mixture_log_density, *PAIR))
    return build_workers(target)


@pytest.fixture(scope="module")
def shear_bin(tmp_path_factory):
    """The workers, and from a grid the mass at A_IA > 1.7 and the log evidence."""
    directory = tmp_path_factory.mktemp("shear")
    (directory / "survey.yaml").write_text(yaml.safe_dump(ONE_SHEAR_BIN))
    lj.simulate(directory / "survey.yaml", directory / "mock.fits")
    analysis = lj.Analysis.from_file(directory / "mock.yaml")
    sigma8, amplitude = np.meshgrid(np.linspace(0.78, 0.84, 17), np.linspace(-4.975, 4.975, 200))
    points = {"sigma8": sigma8.ravel(), "A_IA": amplitude.ravel()}
    log_posterior = np.asarray(jax.lax.map(analysis.log_posterior, points))
    mass = softmax(log_posterior)[points["A_IA"] > 1.7].sum()
    return build_workers(analysis), mass, logsumexp(log_posterior) + np.log(0.06 / 16 * 0.05)


@pytest.mark.parametrize("seed", SEEDS)
def test_both_intrinsic_alignment_modes_have_the_mass_of_a_grid(shear_bin, seed):
    local, expected_mass, expected_log_z = shear_bin
    assert 0.3 < expected_mass < 0.7
    result = run_chains(local, SamplerOptions(seed=seed))
    assert result.converged
    assert np.mean(result.samples["A_IA"] > 1.7) == pytest.approx(expected_mass, abs=0.05)
    (upper,) = (mode for mode in result.modes if mode["mean"]["A_IA"] > 1.7)
    assert upper["mass"] == pytest.approx(expected_mass, abs=4 * upper["mass_error"])
    assert "2 modes" in format_convergence_report(result)
    if seed == 0:
        log_z = estimate_evidence(local.compiled.target, result).log_z
        assert log_z == pytest.approx(expected_log_z, abs=0.03)


@pytest.fixture(scope="module")
def mixture_workers():
    return build_workers(Toy([MIXTURE_PRIOR] * 30, jnp.sum))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    "second_widths",
    [0.5, 1.5, np.resize([0.5, 2], 30)],
    ids=["narrower", "wider", "alternating"],
)
def test_modes_in_thirty_dimensions_have_their_weights(mixture_workers, second_widths, seed):
    arguments, boundary = build_two_modes(second_widths, seed=seed)
    mixture_workers.compiled.log_likelihood = Partial(compute_mixture_log_density, *arguments)
    result = run_chains(mixture_workers, SamplerOptions(seed=seed))
    assert result.converged
    is_second = result.samples["x0"] > boundary
    assert is_second.mean() == pytest.approx(0.2, abs=0.05)
    assert_allclose(result.vectors[is_second].std(axis=0).mean(), arguments[2][1].mean(), rtol=0.05)


def test_evidence_counts_both_modes_in_thirty_dimensions():
    arguments, _ = build_two_modes(0.5)
    target = Toy([MIXTURE_PRIOR] * 30, partial(compute_mixture_log_density, *arguments))
    evidence = estimate_evidence(target, lj.sample(target))
    assert evidence.error < 0.03
    assert evidence.log_z == pytest.approx(-30 * np.log(50), abs=4 * evidence.error)


@pytest.mark.parametrize("sampler", KERNELS)
def test_every_kernel_moves_between_modes(pair, sampler):
    result = run_chains(pair, SamplerOptions(sampler=sampler))
    assert result.converged
    assert_allclose([mode["mass"] for mode in result.modes], PAIR[0], atol=0.05)
    assert_allclose([list(mode["mean"].values()) for mode in result.modes], PAIR[1], atol=0.01)


def test_vectorised_chains_move_between_modes(pair, monkeypatch):
    monkeypatch.setattr(workers.jax, "default_backend", lambda: "gpu")
    result = run_chains(workers.LocalWorkers(pair.compiled), SamplerOptions())
    assert result.converged
    assert np.mean(result.samples["x0"] > 0) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("sampler", ["microcanonical", "hmc"])
def test_moves_are_exact_with_a_wrong_mixture_and_retried_trajectories(sampler, rng):
    """Exact draws of a funnel stay exact, although most trajectories in its neck fail at first."""
    local, count = build_workers(build_funnel()), 1500
    local.vectorised = True
    x0 = rng.standard_normal((count, 1))
    exact = np.hstack([x0, np.exp(x0) / 200 * rng.standard_normal((count, 3))])
    transports = [
        Transport.from_normal(local.compiled.prior_map, centre * np.eye(4)[0], np.diag(widths))
        for centre, widths in [(1, [0.5, 0.02, 0.02, 0.01]), (-0.5, [1.2, 0.004, 0.007, 0.005])]
    ]
    mixture = Mixture.from_components(transports, [0, 1]).with_preconditioners(
        np.eye(4) + 0.1 * rng.standard_normal((2, 4, 4))
    )
    schedule = Schedule(np.full(25, 0.9), np.full(25, 3), 2)
    job = workers.make_block_job(sampler, mixture, schedule, exact, np.arange(count))
    draws = convert_rows(mixture, local(job))
    assert np.mean(draws.steps > 12) > 0.1
    end = draws.position[:, -1]
    assert abs(np.corrcoef(end[:, 0], exact[:, 0])[0, 1]) < 0.4
    assert stats.kstest(end[:, 0], "norm").pvalue > 1e-3
    assert stats.kstest(200 * end[:, 1] / np.exp(end[:, 0]), "norm").pvalue > 1e-3
    log_density, gradient = local.compiled.evaluate(end[:100])
    assert_allclose(draws.log_density[:100, -1], log_density, atol=1e-8)
    assert_allclose(draws.gradient[:100, -1], gradient, rtol=1e-5, atol=1e-5)


def test_funnel_converges_to_its_marginal():
    result = lj.sample(build_funnel(), ess=2000)
    assert result.converged
    draws = result.samples["x0"]
    assert abs(draws.mean()) < 4 / np.sqrt(2000)
    assert np.mean(draws < -1.5) == pytest.approx(stats.norm.cdf(-1.5), abs=0.025)


def test_many_modes_are_all_found():
    def log_likelihood(x):
        return -jnp.sum((x**2 - 1) ** 2) / (2 * 0.05**2)

    result = lj.sample(Toy([Prior(normal=(0, 1))] * 3, log_likelihood))
    assert result.converged
    assert_allclose([mode["mass"] for mode in result.modes], np.full(8, 1 / 8), atol=0.04)


def test_a_thin_curved_degeneracy_is_one_mode():
    def log_likelihood(x):
        return -(((x[1] - x[0] ** 2) / 0.003) ** 2) / 2

    local = build_workers(Toy([Prior(uniform=(-3, 3))] * 2, log_likelihood))
    assert len(mode_search.search_modes(local, np.random.default_rng(0)).modes) == 1


def test_maxima_on_the_edge_of_an_undefined_region_have_their_own_density(rng):
    def log_likelihood(x):
        return jnp.where(x.sum() < 0, -jnp.sum((x - 0.2) ** 2) / (2 * 0.3**2), -jnp.inf)

    compiled = CompiledSampler(Toy([Prior(normal=(0, 1))] * 2, log_likelihood))
    for start in -abs(rng.standard_normal((10, 2))):
        u, log_density, _ = find_maximum(compiled.evaluate, start, None)
        assert log_density == pytest.approx(float(log_likelihood(u)) - u @ u / 2)


def test_draws_of_a_negligible_mode_are_rejected():
    def build_target(weight):
        weights = np.array([weight, 1 - weight])
        log_likelihood = partial(compute_mixture_log_density, weights, *PAIR[1:])
        return Toy([Prior(uniform=(-3, 3))] * 2, log_likelihood)

    # Within the first mode, the two targets differ by a constant.
    states, actual = [], build_target(1e-7)
    result = run_chains(
        build_workers(build_target(1.0)), SamplerOptions(ess=300), save=states.append
    )
    shifted = {"log_likelihood": result.sample_stats["log_likelihood"] + np.log(1e-7)}
    with pytest.raises(lj.InputError, match="no draw in one"):
        estimate_evidence(actual, replace(result, sample_stats=shifted))
    assert sampler_module._check_single_mode(build_workers(actual), states[-1])


def test_an_incomplete_search_is_not_converged(pair, monkeypatch):
    monkeypatch.setattr(mode_search, "_FIRST_START_COUNT", 1)
    monkeypatch.setattr(mode_search, "_MAX_ROUNDS", 1)
    result = run_chains(pair, SamplerOptions())
    assert not result.converged and not result.unconverged
    assert "still finding new ones" in format_convergence_report(result)


def test_a_mode_that_the_chains_never_enter_is_not_converged(pair, monkeypatch):
    # One chain with no jumps has a good ESS and R-hat within its mode.
    monkeypatch.setattr(chains, "_JUMP_COUNT_RANGE", (0, 0))
    result = run_chains(pair, SamplerOptions(ess=200, chains=1, max_gradients=15_000))
    assert not result.converged and not result.unconverged
    assert "masses of the posterior's 2 modes are uncertain" in format_convergence_report(result)
    with pytest.raises(lj.InputError, match="gives no evidence"):
        estimate_evidence(pair.compiled.target, result)
    with pytest.raises(lj.InputError, match="no draw in one of the posterior's modes"):
        estimate_evidence(pair.compiled.target, replace(result, convergence_failures=()))


def test_multimodal_run_resumes_to_identical_draws_from_every_stage(pair, tmp_path):
    checkpoint = Checkpoint(tmp_path, {"config": {}, "stated": [], "parameter_names": []})
    request, states = SamplerOptions(ess=300), {}

    def save(state):
        checkpoint.save(state)
        states.setdefault((state.phase, state.stage), checkpoint.path.read_bytes())

    uninterrupted = run_chains(pair, request, save=save)
    assert {phase for phase, _ in states} == {
        "mode_exploration",
        "transport_adaptation",
        "step_size_adaptation",
        "sampling",
    }
    for state in states.values():
        checkpoint.path.write_bytes(state)
        resumed = run_chains(
            pair, request, chains=checkpoint.load(request, pair.compiled.prior_map)
        )
        assert_array_equal(resumed.vectors, uninterrupted.vectors)


def test_a_resumed_run_that_never_searched_for_modes_is_not_converged(pair):
    states = []
    run_chains(pair, SamplerOptions(ess=100), save=states.append)
    result = run_chains(
        pair, SamplerOptions(ess=100), chains=replace(states[-1], search_failures=None)
    )
    assert not result.converged
    assert "pass --overwrite" in format_convergence_report(result)
