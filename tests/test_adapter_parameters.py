"""The adapters with other parameter names, other priors, constraints and users' likelihoods."""

import cobaya
import jax
import numpy as np
import numpyro
import pytest
import yaml
from cobaya.log import LoggedError
from numpyro import distributions
from numpyro.infer.util import log_density
from scipy import stats

import limberjax as lj

MODULE = """
import jax.numpy as jnp
import limberjax as lj

class Probe(lj.Likelihood):
    offset: float = 0.0

    def log_likelihood(self, cosmo):
        return -jnp.abs(cosmo.hubble(1.0) + self.offset)

class Scaled(lj.NonlinearModel):
    factor: float = 1.0

    def ln_power(self, linear, background, ln_k, z):
        return linear.ln_power(ln_k, z) + jnp.log(self.factor)
"""
FLAT = {"Omega_m": {"uniform": [0.2, 0.4]}, "sigma8": {"uniform": [0.5, 1.1]}}
RATES = {"data": {"fsigma8": "limberjack"}, "model": {"linear": "eisenstein_hu"}}
# With massive neutrinos, f sigma8 reads the emulator's spectrum, which needs 0.55 <= h <= 0.91.
EMULATED = RATES | {"model": {"linear": "emulator"}}
EMULATOR_PARAMETERS = {"m_nu": 0.06, "h": {"uniform": [0.6, 0.8]}}
PHYSICAL = {"H0": {"prior": [60, 80]}, "ombh2": 0.0224, "omch2": {"prior": [0.1, 0.14]}}


@pytest.fixture
def write_config(tmp_path):
    (tmp_path / "probe.py").write_text(MODULE)

    def write(content, name="config"):
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
        return str(tmp_path / f"{name}.yaml")

    return write


@pytest.fixture
def build_input(write_config):
    """Build Cobaya's input with one limberjax likelihood for each config."""

    def build(*configs, likelihood=None, **blocks):
        ours = {
            f"part{index}": {
                "class": "limberjax.CobayaLikelihood",
                "config": write_config(config, f"part{index}"),
            }
            for index, config in enumerate(configs)
        }
        blocks = {key: block for key, block in blocks.items() if block}
        return {"likelihood": ours | (likelihood or {}), "stop_at_error": True} | blocks

    return build


def make_probe_config(**parameters):
    """A config whose log-likelihood is -(H(z = 1) + offset)."""
    return {"data": [{"likelihood": "probe:Probe"}], "parameters": parameters}


def compute_hubble(Omega_m, h):
    """H(z = 1) in flat LCDM, without radiation, which adds 0.02%."""
    return 100 * h * np.sqrt(1 + 7 * Omega_m)


def compute_rates_log_likelihood(**parameters):
    return float(lj.Analysis.from_dict(RATES | {"parameters": parameters}).log_likelihood({}))


def list_sampled(model):
    return sorted(model.parameterization.sampled_params())


def test_cobaya_shares_one_cosmology_with_camb_and_bao(build_input):
    def compute_bao(_self=None):
        return -float(_self.provider.get_Hubble(1.0)[0])

    bao = {"bao": {"external": compute_bao, "requires": {"Hubble": {"z": [1.0]}}}}
    parameters = FLAT | {"h": "hh", "hh": {"uniform": [0.6, 0.8]}, "w0": {"uniform": [-1.2, -0.8]}}
    params = PHYSICAL | {"ns": {"prior": [0.9, 1.0]}}
    configs = make_probe_config(Omega_k=0.02), RATES | {"parameters": parameters}
    model = cobaya.get_model(
        build_input(*configs, likelihood=bao, theory={"camb": None}, params=params)
    )
    assert list_sampled(model) == ["H0", "ns", "omch2", "sigma8", "w0"]
    point = {"H0": 70.0, "omch2": 0.12, "ns": 0.97, "sigma8": 0.8, "w0": -0.9}
    loglikes, derived = model.loglikes(point, as_dict=True)
    assert loglikes["part0"] == pytest.approx(loglikes["bao"], rel=1e-5)
    Omega_m = (0.12 + 0.0224) / 0.49
    assert derived["Omega_m"] == pytest.approx(Omega_m)
    expected = compute_rates_log_likelihood(
        Omega_m=Omega_m, h=0.7, sigma8=0.8, w0=-0.9, Omega_k=0.02
    )
    assert loglikes["part1"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("parameters", "params", "point"),
    [
        ({"Omega_m": {"uniform": [0.2, 0.4]}, "h": "0.4 + Omega_m"}, {}, {"Omega_m": 0.31}),
        (
            {},
            {"thetastar": {"prior": [0.0103, 0.0105]}, "ombh2": 0.0224, "omch2": 0.12, "mnu": 0.1},
            {"thetastar": 0.0104},
        ),
    ],
)
def test_camb_and_the_config_supply_each_others_parameters(build_input, parameters, params, point):
    def compute_bao(_self=None):
        return -float(_self.provider.get_Hubble(1.0)[0])

    bao = {"bao": {"external": compute_bao, "requires": {"Hubble": {"z": [1.0]}}}}
    theory = {"camb": {"extra_args": {"num_massive_neutrinos": 3}}}
    info = build_input(
        make_probe_config(**parameters), likelihood=bao, theory=theory, params=params
    )
    ours, from_camb = cobaya.get_model(info).loglikes(point, return_derived=False)
    assert ours == pytest.approx(from_camb, rel=1e-5)


def test_cobaya_overrides_fixed_and_default_values(build_input):
    params = {"Omega_m": {"prior": [0.2, 0.5]}, "offset": {"prior": [0, 9]}, "H0": 80.0}
    model = cobaya.get_model(build_input(make_probe_config(Omega_m=0.3, h=0.6), params=params))
    expected = -compute_hubble(0.4, 0.8) - 5
    assert model.loglike({"Omega_m": 0.4, "offset": 5}, return_derived=False) == pytest.approx(
        expected, rel=1e-3
    )


@pytest.mark.parametrize(
    ("parameters", "params"),
    [
        ({}, {"h": {"prior": [0.4, 1.0]}}),
        ({}, {"H0": {"prior": {"dist": "norm", "loc": 70, "scale": 5}}}),
        ({}, {"x": {"prior": [0, 1], "drop": True}, "h": "lambda x: 0.4 + 0.4 * x"}),
        ({"h": "hh", "hh": {"uniform": [0.4, 1.0]}}, {}),
    ],
)
def test_cobaya_rejects_a_prior_beyond_a_models_range(build_input, parameters, params):
    config = EMULATED | {"parameters": EMULATOR_PARAMETERS | parameters}
    with pytest.raises(lj.InputError, match=r"beyond a model's range.*h >= 0\.55"):
        cobaya.get_model(build_input(config, params=params))


def test_cobaya_accepts_a_cut_that_a_constraint_or_an_external_prior_states(build_input):
    config, params = EMULATED | {"parameters": EMULATOR_PARAMETERS}, {"h": {"prior": [0.4, 1.0]}}
    constrained = config | {"constraints": ["0.6 < h < 0.8"]}
    model = cobaya.get_model(build_input(constrained, params=params))
    assert np.isfinite(model.logpost([0.7])) and model.logpost([0.85]) == -np.inf
    prior = {"cut": "lambda h: 0 if 0.6 < h < 0.8 else -np.inf"}
    assert list_sampled(cobaya.get_model(build_input(config, params=params, prior=prior))) == ["h"]


def test_cobaya_samples_S8_with_a_prior_that_excludes_the_configs_centre(build_input):
    params = {"S8": {"prior": [0.6, 0.9]}, "Omega_m": {"prior": [0.35, 0.4]}}
    model = cobaya.get_model(build_input(RATES | {"parameters": FLAT}, params=params))
    assert list_sampled(model) == ["Omega_m", "S8"]
    loglike, derived = model.loglikes({"S8": 0.8, "Omega_m": 0.36}, as_dict=True)
    sigma8 = 0.8 / np.sqrt(1.2)
    assert derived["sigma8"] == pytest.approx(sigma8)
    assert loglike["part0"] == pytest.approx(
        compute_rates_log_likelihood(Omega_m=0.36, sigma8=sigma8)
    )
    start = model.prior.reference(max_tries=100, random_state=np.random.default_rng(0))
    assert np.isfinite(model.logpost(start))


@pytest.mark.slow
def test_two_likelihoods_share_one_cosmology_and_resume(build_input, tmp_path):
    first = make_probe_config(Omega_m={"uniform": [0.2, 0.4]}, h="0.4 + Omega_m")
    second = make_probe_config(Omega_c={"uniform": [0.1, 0.5]}, Omega_b=0.04, H0=50)
    covariance = [[1e-4, 1e-5], [1e-5, 1e-4]]
    group = {"parameters": ["w0", "offset"], "mean": [-1, 0], "covariance": covariance}
    info = build_input(first, second | {"multivariate_normal": [group]})
    info |= {
        "sampler": {"mcmc": {"max_samples": 5, "measure_speeds": False, "seed": 0}},
        "output": str(tmp_path / "out"),
    }
    cobaya.run(info, no_mpi=True)
    _, sampler = cobaya.run(str(tmp_path / "out.updated.yaml"), resume=True, no_mpi=True)
    assert list_sampled(sampler.model) == ["Omega_m", "offset", "w0"]
    assert list(sampler.model.prior.external) == ["correlation_of_w0"]
    loglikes = sampler.model.loglikes(
        {"Omega_m": 0.35, "offset": 0, "w0": -1}, return_derived=False
    )
    assert loglikes == pytest.approx([-compute_hubble(0.35, 0.75)] * 2, rel=1e-3)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"h": {"prior": [0.6, 0.8]}, "H0": {"prior": [60, 80]}}, "set the same quantity"),
        ({"n_s": {"prior": [0.9, 1.0]}}, "n_s is free"),
        ({"h": {"latex": "h"}}, "assign output parameters"),
    ],
)
def test_cobaya_rejects_redundant_unread_and_missing_parameters(build_input, params, message):
    info = build_input(make_probe_config(h={"uniform": [0.6, 0.8]}), params=params)
    with pytest.raises((lj.InputError, LoggedError), match=message):
        cobaya.get_model(info)


def test_both_adapters_sample_a_users_model(build_input, write_config, small_config):
    small_config["model"]["nonlinear"] = "none"
    small_config["parameters"] = {"lens_b": 1.2, "sigma8": 0.8 * 1.1, "source_m": 0.05}
    expected = float(lj.Analysis.from_dict(small_config).log_likelihood({}))

    small_config["model"]["nonlinear"] = "probe:Scaled"
    small_config["parameters"] = {"l*_b": {"uniform": [1, 2]}, "sigma8": 0.8}
    params = {"factor": {"prior": [0.5, 2]}, "lens_b": 1.2, "source_m": 0.05}
    model = cobaya.get_model(build_input(small_config, params=params))
    assert model.loglike([1.1**2], return_derived=False) == pytest.approx(expected)

    small_config["parameters"] |= {"factor": {"uniform": [0.5, 1.5]}, "source_m": 0.05}
    analysis = lj.Analysis.from_file(write_config(small_config))
    point = {"factor": 1.1**2, "lens_b": 1.2}
    density = jax.jit(lambda x: log_density(lj.numpyro_model, (analysis,), {}, x)[0])(point)
    assert density == pytest.approx(expected)


def test_numpyro_density_has_constraints_and_a_non_gaussian_term(write_config):
    config = make_probe_config(Omega_m={"uniform": [0.2, 0.4]}, offset={"uniform": [0, 10]})
    analysis = lj.Analysis.from_file(write_config(config | {"constraints": ["offset < 2.5"]}))
    compute_density = jax.jit(lambda x: log_density(lj.numpyro_model, (analysis,), {}, x)[0])
    expected = -compute_hubble(0.3, 0.67) - 2 - np.log(0.2 * 2.5)
    assert compute_density({"Omega_m": 0.3, "offset": 2.0}) == pytest.approx(expected, rel=1e-3)
    assert compute_density({"Omega_m": 0.3, "offset": 3.0}) == -np.inf


def test_numpyro_reports_a_range_that_cuts_a_users_wider_prior(rng):
    analysis = lj.Analysis.from_dict(EMULATED | {"parameters": EMULATOR_PARAMETERS})

    def model():
        lj.numpyro_model(analysis, {"h": numpyro.sample("H", distributions.Uniform(40, 100)) / 100})

    compute_density = jax.jit(lambda H: log_density(model, (), {}, {"H": H})[0])
    assert np.isfinite(compute_density(70.0))
    with pytest.warns(UserWarning, match=r"beyond h >= 0\.55"):
        assert compute_density(50.0) == -np.inf
        jax.effects_barrier()

    def draw_posterior(mean):
        H = stats.truncnorm((55 - mean) / 2, np.inf, mean, 2).rvs(4000, random_state=rng)
        predictive = numpyro.infer.Predictive(model, {"H": H}, return_sites=["limberjax_margins"])
        return jax.jit(predictive)(jax.random.key(0))

    removed = lj.check_numpyro_ranges(analysis, model, draw_posterior(70))
    assert removed == pytest.approx(1 - (91 - 55) / 60, abs=0.01)
    with pytest.raises(lj.InputError, match=r"remove about 1\d\.\d% of the posterior.*h >= 0\.55"):
        lj.check_numpyro_ranges(analysis, model, draw_posterior(57))
