"""The contract of every model and likelihood in the registry.

A new entry is picked up from the registry. It needs a line here only for its data
(`LIKELIHOOD_EXAMPLES`), for required options (`get_example_options`), or if a parameter without a
default cannot be 0.7 (`FIDUCIAL_VALUES`).

Each model is compiled once, as one batch of values, gradients and Hessians.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pydantic
import pytest
import sacc
from numpy.testing import assert_allclose

import limberjax as lj
from limberjax.parameter_fields import list_parameter_fields
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace
from limberjax.power.solver import BoltzmannSolver
from limberjax.registry import choice as choices
from limberjax.registry.binding import bind_model
from limberjax.registry.builder import ModelBuilder
from limberjax.registry.entries import REGISTRY
from limberjax.tracers.line_of_sight import evaluate_line_of_sight
from limberjax.validity import is_within_limits

K, Z = np.array([0.05, 0.8, 4.0]), np.array([0.2, 0.7, 1.3])
COSMOLOGY = {"Omega_m": 0.31, "sigma8": 0.8}
FIDUCIAL_VALUES = {"log10_T_AGN": 7.8}
# Names that take more than a few seconds to compile or evaluate.
SLOW_NAMES = {"camb", "class", "abcmb", "hmcode"}
CHOICE_TYPES = {
    "linear": choices.LinearChoice,
    "nonlinear": choices.NonlinearChoice,
    "baryons": choices.BaryonChoice,
    "growth": choices.GrowthChoice,
    "bias": choices.BiasChoice,
    "alignment": choices.AlignmentChoice,
}
LIKELIHOOD_MODULE = """
import jax.numpy as jnp
import limberjax as lj

class Cauchy(lj.Likelihood):
    width: float = 1.0

    def log_likelihood(self, cosmo):
        return -jnp.log(self.width) - jnp.log1p(((cosmo.hubble(0.5) - 90) / self.width) ** 2)

    def limits(self, params):
        return [lj.Limit("width", self.width, 0.1)]
"""
GAUSSIAN = {"parameters": ["H0", "S8"], "mean": [70, 0.8], "covariance": [[4, 0], [0, 0.01]]}
# Each likelihood's config without `parameters`, and the fiducial value of each free parameter.
LIKELIHOOD_EXAMPLES = {
    "two_point": (
        {
            "data": {"sacc": "data.fits"},
            "model": {"linear": "bbks", "nonlinear": "none", "limber_above": 0},
        },
        {"sigma8": 0.8, "lens_b": 1.5},
    ),
    "fsigma8": ({"data": {"fsigma8": "limberjack"}}, COSMOLOGY),
    "parameter_gaussian": ({"data": {"parameter_gaussian": GAUSSIAN}}, {"h": 0.68, "sigma8": 0.9}),
    "likelihood": ({"data": {"likelihood": "contract_models:Cauchy"}}, {"h": 0.68, "width": 2.5}),
}


def get_example_options(name, directory):
    """Get the options of an entry that has required or expensive ones, or None."""
    if name in ("table", "extended_table"):
        k, z = np.geomspace(1e-4, 20, 60), np.linspace(0, 2, 5)
        power = 4e6 * k / (1 + (k / 0.02) ** 2) ** 1.7 / (1 + z[:, None]) ** 2
        np.savez(directory / "power.npz", k=k, z=z, power=power)
        return str(directory / "power.npz")
    return {"spline": {"z": [0, 1, 2]}, "gaussian_process": {"nodes": 3, "length": 1.7}}.get(name)


@dataclass
class Subject:
    """A registered model or likelihood, as functions of a vector of its inputs.

    Attributes:
        fiducial: The value of each input, by name.
        own_names: The inputs that must move the result.
        compute_result: A scalar. It raises for concrete values outside the limits.
        collect_limits: The limits that apply to the result.
        is_solver: Whether the derivatives come from a Boltzmann solver.
    """

    fiducial: dict[str, float]
    own_names: list[str]
    compute_result: Callable
    collect_limits: Callable
    is_solver: bool = False


class NamedValues(dict):
    """A stand-in for `ParameterValues` in which any value, even an option, may be traced."""

    def stack(self, names):
        return (
            np.array([self[name] for name in names])
            if self.is_concrete
            else jnp.stack([self[name] for name in names])
        )

    @property
    def is_concrete(self):
        return not any(isinstance(value, jax.Array) for value in self.values())


def select_fiducial_values(kind, choice):
    """Select a distinct, non-zero value for each parameter, so that no term is left out."""
    model_class = choices.load_model_class(kind, choice)
    if issubclass(model_class, ModelBuilder):
        space = ParameterSpace({})
        names = bind_model(kind, choice, space, kind).parameter_names
        defaults = {name: space[name] for name in names}
    else:
        defaults = {field.name: field.default for field in list_parameter_fields(model_class)}
    fiducial, given = {}, {}
    for index, (name, default) in enumerate(defaults.items()):
        if isinstance(default, Prior):
            fiducial[name] = default.compute_quantile(0.3 + 0.1 * index)
        elif default:
            fiducial[name] = default
        else:
            fiducial[name] = given[name] = FIDUCIAL_VALUES.get(name, 0.7 + 0.01 * index)
    return fiducial, given


def build_model_subject(kind, name, directory):
    options = get_example_options(name, directory)
    entry = name if options is None else {name: options}
    choice = pydantic.TypeAdapter(CHOICE_TYPES[kind]).validate_python(entry)
    own_values, given = select_fiducial_values(kind, choice)
    bound = bind_model(kind, choice, ParameterSpace(given), kind)
    assert bound.parameter_names == list(own_values)
    fiducial = own_values | (COSMOLOGY if kind in ("linear", "nonlinear") else {})

    def build_model(vector):
        arguments = {"nonlinear": lj.Halofit()} if kind == "baryons" else {}
        return bound(NamedValues(zip(fiducial, vector, strict=True)), **arguments)

    def build_cosmology(vector):
        inputs = dict(zip(fiducial, vector, strict=True))
        models = {"linear": lj.BBKS(), "nonlinear": None}
        models["nonlinear" if kind == "baryons" else kind] = build_model(vector)
        return lj.Cosmology(**{key: inputs.get(key, x) for key, x in COSMOLOGY.items()}, **models)

    def compute_cosmology_result(vector):
        cosmology = build_cosmology(vector)
        if kind == "growth":
            return jnp.sum(cosmology.growth_factor(Z) + cosmology.growth_rate(Z))
        return jnp.sum(jnp.log(cosmology.power(K, Z)))

    def collect_cosmology_limits(vector):
        groups = build_cosmology(vector).collect_limits("nonlinear")
        return [limit for _, limits in groups for limit in limits]

    def compute_tracer_result(vector):
        z, nz = np.linspace(0, 2, 5), np.ones(5)
        if kind == "bias":
            tracer = lj.NumberCounts(z, nz, bias=build_model(vector))
        else:
            tracer = lj.WeakLensing(z, nz, alignment=build_model(vector))
        sight = evaluate_line_of_sight(lj.Cosmology(linear=lj.BBKS()).solve("growth"), Z)
        higher_order = 0.0 if tracer.loops is None else tracer.loops(sight).sum()
        return jnp.sum(tracer.terms[-1].response(sight) * np.ones_like(Z)) + higher_order

    def collect_tracer_limits(vector):
        model = build_model(vector)
        return model.limits() if isinstance(model, lj.Evolution) else []

    try:
        model = build_model(list(fiducial.values()))
    except ImportError as error:
        pytest.skip(str(error))
    if kind in ("bias", "alignment"):
        return Subject(fiducial, list(own_values), compute_tracer_result, collect_tracer_limits)
    own_names = [*own_values, *(["sigma8"] if "sigma8" in fiducial else [])]
    is_solver = isinstance(model, BoltzmannSolver)
    return Subject(
        fiducial, own_names, compute_cosmology_result, collect_cosmology_limits, is_solver
    )


def build_likelihood_subject(name, directory):
    """Build an analysis with one entry of that kind, whose free parameters are the inputs."""
    (directory / "contract_models.py").write_text(LIKELIHOOD_MODULE)
    contents, z = sacc.Sacc(), np.linspace(0, 2, 41)
    contents.add_tracer(
        "NZ", "lens", z, np.exp(-(((z - 0.8) / 0.2) ** 2)), quantity="galaxy_density"
    )
    contents.add_ell_cl("cl_00", "lens", "lens", [100.0, 300.0], [1e-6, 2e-7])
    contents.add_covariance(np.diag((0.5 * contents.mean) ** 2))
    contents.save_fits(str(directory / "data.fits"))
    assert name in LIKELIHOOD_EXAMPLES, f"Add a small config for {name} to LIKELIHOOD_EXAMPLES."
    config, fiducial = LIKELIHOOD_EXAMPLES[name]
    priors = {key: {"uniform": [0.9 * x, 1.1 * x]} for key, x in fiducial.items()}
    analysis = lj.Analysis.from_dict(config | {"parameters": priors}, directory)
    assert [type(part) for part in analysis.parts] == [choices.load_model_class("likelihood", name)]

    def compute_result(vector):
        if isinstance(vector, np.ndarray):
            params = dict(zip(fiducial, vector, strict=True))
            analysis.check_point(params)
            return analysis.log_likelihood(params)
        return analysis.log_likelihood_of_vector(vector)

    def collect_limits(vector):
        groups = analysis._model.collect_limits(analysis._model.build_point_of_vector(vector))
        return [limit for _, limits in groups for limit in limits]

    return Subject(fiducial, list(fiducial), compute_result, collect_limits)


@dataclass
class Evaluation:
    """A subject at its fiducial point, on a central-difference stencil, and around its bounds."""

    subject: Subject
    steps: np.ndarray
    points: np.ndarray
    values: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray
    is_valid: np.ndarray
    outside_indices: list[int]

    def differentiate(self, rows):
        count = len(self.steps)
        return (rows[1 : 1 + count] - rows[1 + count : 1 + 2 * count]).T / (2 * self.steps)


def evaluate_subject(subject):
    fiducial = np.array(list(subject.fiducial.values()))
    steps = (3e-3 if subject.is_solver else 1e-5) * np.abs(fiducial)
    points = [fiducial, *(fiducial + np.diag(steps)), *(fiducial - np.diag(steps))]
    outside_indices = []
    # The fiducial values are distinct, so a limit's value identifies the input that it bounds.
    for limit in subject.collect_limits(fiducial):
        is_input = fiducial == limit.value
        for bound, direction in [(limit.low, -1), (limit.high, 1)]:
            if is_input.any() and np.isfinite(bound):
                margin = direction * 1e-4 * (abs(bound) or 1)
                outside_indices.append(len(points))
                points.append(np.where(is_input, bound + margin, fiducial))
                # A solver is slow at the edge of the background's range.
                if not subject.is_solver:
                    points.append(np.where(is_input, bound - margin, fiducial))

    # ABCMB has forward-mode derivatives only.
    differentiate = jax.jacfwd if subject.is_solver else jax.grad

    def compute_gradient(vector):
        gradient, value = differentiate(lambda x: (subject.compute_result(x),) * 2, has_aux=True)(
            vector
        )
        return gradient, (value, gradient)

    def evaluate_point(vector):
        hessian, (value, gradient) = jax.jacfwd(compute_gradient, has_aux=True)(vector)
        return value, gradient, hessian, is_within_limits(subject.collect_limits(vector))

    results = jax.jit(jax.vmap(evaluate_point))(np.array(points))
    return Evaluation(subject, steps, np.array(points), *map(np.asarray, results), outside_indices)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(
            (kind, name), id=f"{kind}-{name}", marks=[pytest.mark.slow] * (name in SLOW_NAMES)
        )
        for kind, entries in REGISTRY.items()
        for name, entry in entries.items()
        if entry is not None
    ],
)
def evaluation(request, tmp_path_factory):
    kind, name = request.param
    directory = tmp_path_factory.mktemp("contract")
    if kind == "likelihood":
        return evaluate_subject(build_likelihood_subject(name, directory))
    return evaluate_subject(build_model_subject(kind, name, directory))


def test_jit_and_vmap_match_a_concrete_call(evaluation):
    assert np.isfinite(evaluation.values[0])
    for index in (0, 1):
        expected = evaluation.subject.compute_result(evaluation.points[index])
        assert_allclose(evaluation.values[index], expected, rtol=1e-9)


def test_gradient_matches_finite_differences(evaluation):
    rtol = 1e-2 if evaluation.subject.is_solver else 1e-5
    expected = evaluation.differentiate(evaluation.values)
    assert_allclose(evaluation.gradients[0], expected, rtol=rtol, atol=1e-8, equal_nan=False)


def test_hessian_matches_finite_differences(evaluation):
    rtol = 5e-2 if evaluation.subject.is_solver else 1e-4
    expected = evaluation.differentiate(evaluation.gradients)
    assert_allclose(evaluation.hessians[0], expected, rtol=rtol, atol=1e-7, equal_nan=False)


def test_each_parameter_changes_the_result(evaluation):
    subject = evaluation.subject
    derivatives = evaluation.differentiate(evaluation.values)
    changing = {
        name for name, x in zip(subject.fiducial, derivatives, strict=True) if abs(x) > 1e-6
    }
    assert subject.own_names
    assert changing >= set(subject.own_names)


def test_result_is_finite_exactly_within_the_limits(evaluation):
    assert not evaluation.is_valid[evaluation.outside_indices].any()
    assert np.isfinite(evaluation.values).tolist() == evaluation.is_valid.tolist()
    assert np.isfinite(evaluation.gradients[evaluation.is_valid]).all()
    for index in evaluation.outside_indices:
        with pytest.raises(lj.InputError, match="outside the range"):
            evaluation.subject.compute_result(evaluation.points[index])
