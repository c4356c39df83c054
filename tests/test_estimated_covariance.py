"""Covariances that were estimated from simulations, and large sparse covariances."""

import tracemalloc

import numpy as np
import pytest
import sacc
import scipy
from data_files import build_analysis, build_shear_sacc, save_sacc
from numpy.testing import assert_allclose, assert_array_equal

import limberjax as lj
from limberjax.data.sacc_file import read_sacc, write_sacc
from limberjax.likelihoods.gaussian import FactorizedGaussian

POINT_COUNT, SIMULATION_COUNT = 40, 100
PARAMETERS = {"sigma8": {"uniform": [0.5, 1.1]}, "source_m": {"uniform": [-1, 1]}}


@pytest.fixture
def data(tmp_path):
    contents = build_shear_sacc([{"ell": 50.0 + row} for row in range(POINT_COUNT)])
    return {"sacc": save_sacc(contents, tmp_path / "data.fits"), "simulations": SIMULATION_COUNT}


def test_default_errors_match_the_scatter_of_the_best_fit(data, rng):
    """Fit a linear model to mock data, each with its own Wishart estimate of a unit covariance."""
    trial_count, degrees = 4000, SIMULATION_COUNT - 1
    wishart = scipy.stats.wishart(degrees, np.eye(POINT_COUNT) / degrees)
    precision = np.linalg.inv(wishart.rvs(trial_count, random_state=rng))
    noise = rng.standard_normal((trial_count, POINT_COUNT, 1))
    # The two parameters are the means of the first two points.
    raw_covariance = np.linalg.inv(precision[:, :2, :2])
    scatter = np.var(raw_covariance @ precision[:, :2] @ noise)
    raw_variance = np.trace(raw_covariance.mean(axis=0)) / 2

    default = build_analysis(data, PARAMETERS)
    assert default.covariance[0, 0] * raw_variance == pytest.approx(scatter, rel=0.06)
    hartlap = build_analysis(data | {"covariance_correction": "hartlap"}, PARAMETERS)
    assert_allclose(np.diag(hartlap.covariance), 99 / 58)
    assert hartlap.covariance[0, 0] * raw_variance < scatter / 1.4

    # Residuals whose chi2 under the true covariance is 40 on average.
    raw_chi2 = np.mean(noise.mT @ precision @ noise)
    residuals = np.full(POINT_COUNT, np.sqrt(raw_chi2 / POINT_COUNT))
    assert default.likelihood.compute_goodness_of_fit(residuals) == pytest.approx(40, rel=0.03)
    assert "covariance_correction: percival" in default.config.to_yaml()


def test_only_stated_parameters_of_the_data_set_count(data, small_config):
    def compute_factor(changes, **sections):
        return build_analysis(data | changes, PARAMETERS, **sections).covariance[0, 0]

    free_nz = {"source": {"free_nz": {"normal": [1, 0.01]}}}
    assert compute_factor({}, tracers=free_nz) == compute_factor({"fitted_parameter_count": 2})
    # With as many parameters as points, the fit interpolates and needs no correction.
    assert compute_factor({"fitted_parameter_count": POINT_COUNT}) == pytest.approx(1)
    both = [data, small_config["data"] | {"prefix": "b_"}]
    joint = build_analysis(both, PARAMETERS | {"b_lens_b": {"uniform": [1, 2]}})
    assert joint.covariance[0, 0] == compute_factor({})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"simulations": 44}, "data.simulations must be at least 45"),
        ({"simulations": None, "covariance_correction": "hartlap"}, "needs simulations"),
        ({"covariance_correction": "hartlap", "fitted_parameter_count": 3}, "percival"),
    ],
)
def test_invalid_corrections_are_rejected(data, changes, message):
    with pytest.raises(lj.InputError, match=message):
        build_analysis(data | changes)


def test_diagonal_covariance_is_never_dense(tmp_path):
    point_count = 3000
    contents = build_shear_sacc([{"ell": 10.0 + row} for row in range(point_count)])
    data = {"sacc": save_sacc(contents, tmp_path / "data.fits"), "fsigma8": "limberjack"}
    tracemalloc.start()
    likelihood = build_analysis(data | {"cuts": [{"ell": [10, 1e4]}]}).likelihood
    residuals = 2 * likelihood.errors
    chi2 = likelihood.compute_goodness_of_fit(residuals, np.arange(point_count - 1))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert chi2 == pytest.approx(4 * (point_count - 1))
    assert peak_bytes < 8 * point_count**2 / 2


def test_block_covariance_gives_the_dense_likelihood_and_is_written_back(tmp_path, rng):
    roots = [np.eye(size) + 0.3 * rng.random((size, size)) for size in (4, 1, 1, 3, 2, 1)]
    blocks = [root @ root.T for root in roots]
    contents = build_shear_sacc([{"ell": 10.0 + row} for row in range(12)])
    contents.add_covariance(blocks, overwrite=True)
    measurements = read_sacc(tmp_path / save_sacc(contents, tmp_path / "data.fits"))
    dense, residuals = scipy.linalg.block_diag(*blocks), rng.standard_normal(12)
    likelihood = FactorizedGaussian(np.zeros(12), measurements.covariance)
    assert_allclose(likelihood.chi2(residuals), residuals @ np.linalg.solve(dense, residuals))
    write_sacc(measurements, tmp_path / "copy.fits", "a copy")
    assert_array_equal(sacc.Sacc.load(str(tmp_path / "copy.fits")).covariance.dense, dense)
