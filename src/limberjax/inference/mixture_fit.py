"""Fitting a mixture of transports to draws, by expectation-maximisation (EM).

Each mode has its own components. One transport cannot follow a funnel, whose width changes along
it, so a mode is split into several where held-out draws favour that.
"""

import warnings
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.cluster.vq import kmeans2
from scipy.special import logsumexp, softmax

from limberjax.inference.compiled_sampler import Draws
from limberjax.inference.mixture import Mixture, select_categories
from limberjax.inference.transport import Transport
from limberjax.inference.transport_fit import (
    CouplingForm,
    compute_matrix_powers,
    fit_form,
    fit_linear_map,
    fit_transport,
    select_form,
)

_MAX_SPLIT_COMPONENTS = 14
_DRAWS_PER_COMPONENT = 4
"""In units of `get_draw_unit`."""
_MAX_DRAWS_FOR_FORM = 1600
# A split must raise the held-out draws' mean ln q by this much.
_MIN_SPLIT_GAIN = 0.2
_SPLIT_DIMENSION = 5
# Draws count as (p / q) to this power, so that components grow where chains would stick.
_IMPORTANCE_POWER = 0.3
# A split mode also has one broad component for the tails that the others miss.
_DEFENSIVE_WEIGHT, _DEFENSIVE_IMPORTANCE_POWER = 0.08, 0.5
# Within a mode, components are proposed in proportion to this power of their mass.
_WEIGHT_POWER = 0.75
# The variance of the gradient's residual below which a direction counts as normal.
_NORMAL_RESIDUAL = 0.3
# Every mode is proposed at least this often, relative to equal weights.
_MIN_RELATIVE_WEIGHT = 0.1


class TrainingSet(NamedTuple):
    """Draws in unit-normal coordinates, with one leading axis in which chains are contiguous."""

    u: np.ndarray
    gradient: np.ndarray
    log_density: np.ndarray

    @classmethod
    def from_draws(cls, draws: Draws) -> Self:
        """Pool the chains."""
        parts = draws.position, draws.gradient, draws.log_density
        return cls(*(part.reshape(-1, *part.shape[2:]) for part in parts))

    def select(self, index: np.ndarray | slice) -> Self:
        """The draws at `index`."""
        return type(self)(*(part[index] for part in self))

    def thin(self, max_count: int) -> Self:
        """Evenly spaced draws, `max_count` at most."""
        return self.select(slice(None, None, -(-len(self.u) // max_count)))

    @property
    def is_sufficient(self) -> bool:
        """Whether there are enough distinct draws to fit a transport."""
        return len(np.unique(self.log_density)) >= 1.5 * self.u.shape[1] + 20


def get_draw_unit(dimension: int) -> int:
    """The number of draws in multiples of which the warm-up is measured."""
    return 60 + 2 * dimension


def fit_mixture(
    mixture: Mixture,
    mode_labels: np.ndarray,
    draws: TrainingSet,
    may_split: bool,
    rng: np.random.Generator,
) -> tuple[Mixture, np.ndarray]:
    """Fit each mode of `mixture` again, and return the new mixture and its `mode_labels`.

    Args:
        mode_labels: Each component's mode index. A mode with too few draws keeps its components.
        draws: Those of each mode follow the posterior, but the modes' proportions need not.
        may_split: Whether to try several components for a mode.
    """
    prior_map, mode_count = mixture.transports.prior_map, mode_labels.max() + 1
    labels = mode_labels[mixture.decompose(draws.u).log_responsibilities.argmax(axis=0)]
    components, log_weights, new_labels, unsplit = [], [], [], {}
    for mode in range(mode_count):
        own = draws.select(labels == mode)
        if own.is_sufficient:
            fraction = len(own.u) / len(draws.u)
            capacity = int(fraction * (_MAX_SPLIT_COMPONENTS - mode_count)) + 1
            single = fit_transport(prior_map, own.u, own.gradient)
            fitted = _split_mode(single, own, capacity if may_split else 1, rng)
            if fitted.component_count > 1:
                unsplit[mode] = single, own
            transports, weights = fitted.components, fitted.log_weights
        else:
            transports = [mixture.get_component(i) for i in np.flatnonzero(mode_labels == mode)]
            weights = mixture.log_weights[mode_labels == mode]
        components += transports
        log_weights += list(weights - logsumexp(weights) + np.log(len(own.u) + 1))
        new_labels += [mode] * len(transports)
    mixture = Mixture.from_components(components, log_weights)
    if mixture.component_count == 1:
        return mixture, np.array(new_labels)
    for _ in range(2):
        mixture = _update_components(mixture, draws, rng)
    components, proposal_weights = (
        mixture.components,
        list(np.exp(_WEIGHT_POWER * mixture.log_weights)),
    )
    for mode, (single, own) in unsplit.items():
        log_importance = own.log_density - mixture.decompose(own.u).log_density
        excess = np.clip(log_importance - np.median(log_importance), -2, 7)
        components.append(
            _widen_transport(single, own, np.exp(_DEFENSIVE_IMPORTANCE_POWER * excess))
        )
        proposal_weights.append(_DEFENSIVE_WEIGHT * np.bincount(new_labels, proposal_weights)[mode])
        new_labels.append(mode)
    mode_labels = np.array(new_labels)
    mixture = _weight_modes(
        Mixture.from_components(components, np.log(proposal_weights)), mode_labels, draws
    )
    return _fit_preconditioners(mixture, draws), mode_labels


def estimate_log_masses(mixture: Mixture, labels: np.ndarray, draws: TrainingSet) -> np.ndarray:
    """Estimate the log evidence of each group of components from its own draws, [group].

    It is the mean of ln(p / q) plus the group's log weight: too high by the Kullback-Leibler
    divergence of the fit, but independent of how often the chains visit the group. A group with
    no draws keeps its weight relative to the others.
    """
    decomposition = mixture.decompose(draws.u)
    log_importance = draws.log_density - decomposition.log_density
    groups = labels[decomposition.log_responsibilities.argmax(axis=0)]
    return np.array(
        [
            logsumexp(mixture.log_weights[labels == group])
            + log_importance[groups == group if group in groups else slice(None)].mean()
            for group in range(labels.max() + 1)
        ]
    )


def _weight_modes(mixture: Mixture, mode_labels: np.ndarray, draws: TrainingSet) -> Mixture:
    masses = softmax(estimate_log_masses(mixture, mode_labels, draws))
    masses = np.maximum(masses, _MIN_RELATIVE_WEIGHT / len(masses))
    weights = np.exp(mixture.log_weights)
    weights *= (masses / np.bincount(mode_labels, weights))[mode_labels]
    return replace(mixture, log_weights=np.log(weights / weights.sum()))


def _split_mode(
    transport: Transport, draws: TrainingSet, capacity: int, rng: np.random.Generator
) -> Mixture:
    """Split a mode's `transport` into up to `capacity` components, if held-out draws gain."""
    single = Mixture.from_components([transport])
    count = min(capacity, len(draws.u) // (_DRAWS_PER_COMPONENT * get_draw_unit(single.dimension)))
    if count < 2:
        return single
    is_held_out = np.arange(len(draws.u)) // 32 % 5 == 0
    training, held_out = draws.select(~is_held_out), draws.select(is_held_out)
    split = _split_transport(transport, training, count, rng)
    for _ in range(2):
        split = _update_components(split, training, rng)
    largest = split.decompose(training.u).log_responsibilities.argmax(axis=0)
    largest = largest == np.bincount(largest).argmax()
    if not (typical := training.select(largest).thin(_MAX_DRAWS_FOR_FORM)).is_sufficient:
        return single
    form = select_form(transport.prior_map, typical.u, typical.gradient)
    for _ in range(2):
        split = _update_components(split, training, rng, form)
    # The median ignores the few draws in the tails that a single transport misses by far.
    gain = np.median(
        split.decompose(held_out.u).log_density - single.decompose(held_out.u).log_density
    )
    return _update_components(split, draws, rng, form) if gain > _MIN_SPLIT_GAIN else single


def _split_transport(
    transport: Transport, draws: TrainingSet, count: int, rng: np.random.Generator
) -> Mixture:
    """Cluster the draws in the directions of x in which the posterior is least normal."""
    x = transport.invert(draws.u)
    residual = x + transport.compute_gradient_in_w(draws.u, draws.gradient) @ transport.linear
    residual /= np.sqrt(np.linalg.norm(residual, axis=1, keepdims=True) + 1e-100)
    projected = x @ np.linalg.eigh(residual.T @ residual)[1][:, -_SPLIT_DIMENSION:]
    labels = _cluster_points(projected, count, rng)
    clusters = [own for k in range(count) if (own := draws.select(labels == k)).is_sufficient]
    components = [
        _fit_moments(transport, x_own, np.ones(len(x_own)), np.eye(x.shape[1]))
        for x_own in (transport.invert(own.u) for own in clusters or [draws])
    ]
    return Mixture.from_components(components, np.log([len(own.u) for own in clusters or [draws]]))


def _cluster_points(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Label points by EM on a mixture of `count` normals, started from k-means."""
    with warnings.catch_warnings(action="ignore"):  # The caller drops empty clusters.
        responsibilities = np.eye(count)[kmeans2(points, count, minit="++", seed=rng)[1]].T
    regulariser = 0.3 * np.atleast_2d(np.cov(points.T))
    for _ in range(40):
        sizes = responsibilities.sum(axis=1, keepdims=True) + 1e-9
        offsets = points - (responsibilities @ points / sizes)[:, None]
        scatter = (offsets * responsibilities[..., None]).mT @ offsets
        roots = np.linalg.cholesky((scatter + regulariser) / (sizes[..., None] + 2))
        distances = np.sum((offsets @ np.linalg.inv(roots).mT) ** 2, axis=-1)
        log_scales = np.log(sizes) - np.linalg.slogdet(roots)[1][:, None]
        responsibilities = softmax(log_scales - distances / 2, axis=0)
    return responsibilities.argmax(axis=0)


def _update_components(
    mixture: Mixture, draws: TrainingSet, rng: np.random.Generator, form: CouplingForm | None = None
) -> Mixture:
    """Take one step of EM. Couplings are fitted again only if a `form` is given."""
    decomposition = mixture.decompose(draws.u)
    gradients = draws.gradient + mixture.differentiate_responsibilities(draws.u, decomposition)
    log_importance = draws.log_density - decomposition.log_density
    labels = select_categories(decomposition.log_responsibilities, rng.random(len(draws.u)))
    components, totals = [], []
    for index, transport in enumerate(mixture.components):
        # Draws with this label follow p r_k, whose gradient the fits need.
        conditional = draws._replace(gradient=gradients[index])
        own = conditional.select(labels == index)
        weights = np.exp(decomposition.log_responsibilities[index])
        if own.is_sufficient:
            if form and len(own.u) >= 2 * get_draw_unit(mixture.dimension):
                transport = fit_form(transport.prior_map, own.u, own.gradient, form)
            else:
                transport = fit_linear_map(transport, own.u, own.gradient)
            excess = np.clip(log_importance - np.median(log_importance[labels == index]), -2, 5)
            boosted = weights * np.exp(_IMPORTANCE_POWER * excess)
            is_near = boosted > 0.01
            transport = _widen_transport(transport, conditional.select(is_near), boosted[is_near])
        components.append(transport)
        totals.append(weights.sum() + 1)
    return Mixture.from_components(components, np.log(totals))


def _widen_transport(transport: Transport, draws: TrainingSet, weights: np.ndarray) -> Transport:
    """Match the draws' moments in the directions in which the posterior is not normal.

    There a fit to gradients is too narrow to cover the tails. In the other directions it is far
    less noisy than the moments, and is kept.
    """
    x = transport.invert(draws.u)
    residual = x + transport.compute_gradient_in_w(draws.u, draws.gradient) @ transport.linear
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(residual.T, aweights=weights)))
    variances = np.maximum(variances, 0)
    blend = axes * np.sqrt(variances / (variances + _NORMAL_RESIDUAL)) @ axes.T
    return _fit_moments(transport, x, weights, blend)


def _fit_moments(
    transport: Transport, x: np.ndarray, weights: np.ndarray, blend: np.ndarray
) -> Transport:
    """Move the linear map to the weighted moments of `x`, as far as the matrix `blend` says."""
    identity, linear = np.eye(x.shape[1]), transport.linear
    shrinkage = 5 / (5 + weights.sum())
    excess = (1 - shrinkage) * (np.cov(x.T, aweights=weights) - identity)
    covariance = linear @ (identity + blend @ excess @ blend) @ linear.T
    centre = transport.centre + linear @ blend @ np.average(x, axis=0, weights=weights)
    return transport.with_linear_map(centre, compute_matrix_powers(covariance, 0.5)[0])


def _fit_preconditioners(mixture: Mixture, draws: TrainingSet) -> Mixture:
    """Whiten each component's gradients, so that one step size suits all components."""
    decomposition = mixture.decompose(draws.u)
    gradients = draws.gradient + mixture.differentiate_responsibilities(draws.u, decomposition)
    identity, preconditioners = np.eye(mixture.dimension), []
    for index, transport in enumerate(mixture.components):
        weights = np.exp(decomposition.log_responsibilities[index])
        is_near = weights > 0.01
        in_w = transport.compute_gradient_in_w(draws.u[is_near], gradients[index, is_near])
        in_x = in_w @ transport.linear * np.sqrt(weights[is_near, None])
        # The identity counts as one draw for each dimension.
        total = weights[is_near].sum() + mixture.dimension
        covariance = (in_x.T @ in_x + mixture.dimension * identity) / total
        preconditioners.append(compute_matrix_powers(covariance, -0.5)[0])
    return mixture.with_preconditioners(np.array(preconditioners))
