"""The Fisher matrix, and the errors and biases that follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from limberjax.errors import InputError, make_unknown_name_error
from limberjax.inference.linear_constraints import Intervals, LinearConstraint, build_intervals
from limberjax.inference.truncated_normal import (
    BoundFactors,
    compute_truncated_moments,
    fit_bound_factors,
)

# Relative to the largest eigenvalue, once the diagonal is 1. Smaller ones are rounding errors.
_MIN_RELATIVE_EIGENVALUE = 1e-13
# A negative eigenvalue of this size, once the diagonal is about 1, is a rounding error.
_MAX_ROUNDING_CURVATURE = 1e-10
# Bounds are reported if they supply more than this fraction of a marginal precision.
_MIN_BOUND_PRECISION_FRACTION = 0.1


class Ellipse(NamedTuple):
    """A contour, as the arguments of `matplotlib.patches.Ellipse`: full axes, and degrees."""

    xy: tuple[float, float]
    width: float
    height: float
    angle: float


@dataclass(frozen=True, eq=False)
class Fisher:
    """A posterior, approximated as normal about a point and truncated at the priors' bounds.

    The config's constraints, linearised about that point, truncate it as the bounds do.
    Errors, covariances and biases are moments of that truncated distribution. With `ignore_bounds`
    they come from the inverse of `matrix` alone.

    A quantity that neither data nor priors constrain has an infinite error; the others keep theirs.

    Attributes:
        parameter_names: The free parameters, in the order of the matrices.
        fiducial: The value of each free parameter, and then of each derived one.
        data_matrix: J^T C^-1 J, for the exact derivatives J of the Gaussian parts' theory, minus
            the Hessian of the log-likelihood's non-Gaussian terms.
        prior_matrix: The priors' inverse covariance.
        derived_slopes: The derivatives of the derived quantities, as [quantity, parameter].
        bounds: The lower and upper bound of each prior. They are not part of the matrices.
        offset_pull: J^T C^-1 times a change in the data, if there is one; see `bias`.
        offset_chi2: The Gaussian parts' chi2 of that change, before any parameter absorbs it.
        notes: Sentences that say how it was computed.
        ignore_bounds: Whether the distribution extends beyond `bounds` and `constraints`.
        gradient: The log posterior's gradient at `fiducial`, for a best fit that lies on a bound.
        constraints: Each has a `name`, and requires `margin` + `gradient` . offset >= 0 of the free
            parameters' offset from `fiducial`.
    """

    parameter_names: list[str]
    fiducial: Mapping[str, float]
    data_matrix: np.ndarray
    prior_matrix: np.ndarray
    derived_slopes: np.ndarray
    bounds: Mapping[str, tuple[float, float]]
    offset_pull: np.ndarray | None = None
    offset_chi2: float | None = None
    notes: tuple[str, ...] = ()
    ignore_bounds: bool = False
    gradient: np.ndarray | None = None
    constraints: tuple[LinearConstraint, ...] = ()

    @property
    def matrix(self) -> np.ndarray:
        """The Fisher matrix of data and priors together."""
        return self.data_matrix + self.prior_matrix

    @cached_property
    def errors(self) -> dict[str, float]:
        """The standard deviation of each free and derived quantity, marginalised over the rest."""
        return dict(zip(self.fiducial, np.sqrt(np.diag(self._covariance)).tolist(), strict=True))

    @property
    def conditional_errors(self) -> dict[str, float]:
        """The standard deviation of each free parameter if all the others were known."""
        with np.errstate(divide="ignore"):
            errors = np.diag(self._precision) ** -0.5
        low, high = self._intervals.compute_axis_bounds()
        for index in np.flatnonzero(np.isfinite(low) | np.isfinite(high)):
            terms = self._precision[index, index], self._gradient[index], low[index], high[index]
            errors[index] = compute_truncated_moments(*terms)[1] ** 0.5
        return dict(zip(self.parameter_names, errors.tolist(), strict=True))

    def covariance(self, *names: str) -> np.ndarray:
        """Return the marginal covariance of the quantities `names`; by default of the free ones."""
        all_names = list(self.fiducial)
        for name in set(names) - set(all_names):
            raise make_unknown_name_error("parameter", name, all_names)
        rows = [all_names.index(name) for name in names or self.parameter_names]
        return self._covariance[np.ix_(rows, rows)]

    def figure_of_merit(self, first: str = "w0", second: str = "wa") -> float:
        """Compute 1 / sqrt(det) of a pair's covariance, as in the DESC SRD (arXiv:1809.01669)."""
        covariance = self._get_pair_covariance(first, second)
        return float(np.linalg.det(covariance) ** -0.5) if np.isfinite(covariance).all() else 0.0

    def ellipse(self, first: str, second: str, probability: float = 0.6827) -> Ellipse:
        """Compute the contour that encloses `probability` of a pair's marginal distribution."""
        covariance = self._get_pair_covariance(first, second)
        if not 0 < probability < 1:
            raise InputError(f"The probability must lie between 0 and 1, not {probability:g}.")
        if not np.isfinite(covariance).all():
            raise InputError(
                f"{first} and {second} have no ellipse: they are not both constrained."
            )
        variances, axes = np.linalg.eigh(covariance)
        minor, major = 2 * np.sqrt(-2 * np.log1p(-probability) * np.maximum(variances, 0))
        angle = np.degrees(np.arctan2(axes[1, 1], axes[0, 1])) % 180
        centre = self.fiducial[first], self.fiducial[second]
        return Ellipse(centre, float(major), float(minor), float(angle))

    @property
    def bias(self) -> dict[str, float]:
        """The shift of each quantity's posterior mean if the data follow the changed model.

        The theory is linearised about `fiducial`. Far from the bounds the result is
        F^-1 J^T C^-1 (changed - fiducial theory), which is also the shift of the best fit. It is
        clipped to the distance from `fiducial` to a bound or a constraint, and is NaN for an
        unconstrained quantity.
        """
        if self.offset_pull is None:
            raise InputError("There is no bias: this forecast was made without a changed model.")
        shifts = self._compute_mean(self.offset_pull) - self._compute_mean(0.0)
        derived_shifts = self.derived_slopes @ shifts
        errors = np.sqrt(np.diag(self.covariance()))
        shifts = np.append(self._intervals.clip_offsets(shifts, errors), derived_shifts)
        shifts[np.isinf(np.diag(self._covariance))] = np.nan
        return dict(zip(self.fiducial, shifts.tolist(), strict=True))

    def without_bounds(self) -> Self:
        """Return the untruncated normal distribution, as other Fisher codes report it."""
        return replace(self, ignore_bounds=True)

    def fixed(self, *patterns: str) -> Self:
        """Return a copy with the parameters that match `patterns` fixed. These may hold * and ?."""
        fixed_names = {name for pattern in patterns for name in self._match_parameters(pattern)}
        if not fixed_names:
            return self
        rows = [row for row, name in enumerate(self.parameter_names) if name not in fixed_names]
        if not rows:
            raise InputError(f"Fixing {', '.join(patterns)} fixes every parameter.")
        block = np.ix_(rows, rows)
        fixed_list = ", ".join(name for name in self.parameter_names if name in fixed_names)
        return replace(
            self,
            parameter_names=[self.parameter_names[row] for row in rows],
            fiducial={
                name: value for name, value in self.fiducial.items() if name not in fixed_names
            },
            data_matrix=self.data_matrix[block],
            prior_matrix=self.prior_matrix[block],
            derived_slopes=self.derived_slopes[:, rows],
            bounds={name: pair for name, pair in self.bounds.items() if name not in fixed_names},
            offset_pull=None if self.offset_pull is None else self.offset_pull[rows],
            gradient=None if self.gradient is None else self.gradient[rows],
            constraints=tuple(
                one._replace(gradient=one.gradient[rows]) for one in self.constraints
            ),
            notes=(*self.notes, f"Fixed at their fiducial values: {fixed_list}."),
        )

    def with_priors(self, widths: Mapping[str, float]) -> Self:
        """Return a copy with further normal priors about `fiducial`, on free or derived names."""
        matrix, notes = self.prior_matrix.copy(), list(self.notes)
        for pattern, width in widths.items():
            if not 1e-100 < width < np.inf:
                raise InputError(f"The prior on {pattern} needs a positive width, not {width:g}.")
            for name in [pattern] if pattern in self.fiducial else self._match_parameters(pattern):
                gradient = self._quantity_jacobian[list(self.fiducial).index(name)] / width
                if not (gradient.any() and np.isfinite(gradient).all()):
                    raise InputError(
                        f"The prior on {name} would have no effect: its derivatives by the free "
                        "parameters are zero or undefined at the fiducial point."
                    )
                matrix += np.outer(gradient, gradient)
            notes.append(f"A further normal prior of width {width:g} is on {pattern}.")
        return replace(self, prior_matrix=matrix, notes=tuple(notes))

    @property
    def warnings(self) -> list[str]:
        """Sentences that say where a normal distribution does not describe this posterior."""
        unbounded_errors = self.without_bounds().errors
        texts = []
        if convex := self._list_convex_parameters():
            texts.append(
                f"The non-Gaussian terms make the log posterior convex in {', '.join(convex)} at "
                "this point, so it has no normal approximation. The data's negative curvature "
                "counts as zero. Move the fiducial point towards the best fit, or sample."
            )
        if singular := [name for name, error in unbounded_errors.items() if np.isinf(error)]:
            cause = "nothing constrains" if self.ignore_bounds else "only prior bounds constrain"
            texts.append(
                f"The Fisher matrix is singular: {cause} {', '.join(singular)} at this point. Fix "
                "one, give it a normal prior, or move the fiducial point."
            )
        if self.ignore_bounds:
            near_bound = [
                name
                for name, (low, high) in self.bounds.items()
                if min(self.fiducial[name] - low, high - self.fiducial[name])
                < 2 * self.errors[name]
                < np.inf
            ]
            if near_bound:
                texts.append(
                    f"The priors of {', '.join(near_bound)} end within two sigma. Their bounds are "
                    "ignored, so sampling may give smaller errors, for other parameters too."
                )
            inverse = self._invert_matrix(self._factors)[0]
            return texts + [
                f"The constraint {name} is within two sigma. It is ignored, so sampling may give "
                "smaller errors."
                for name, margin, gradient in self.constraints
                if margin**2 < 4 * gradient @ inverse @ gradient
            ]
        return texts + self._format_truncation_warnings()

    def _format_truncation_warnings(self) -> list[str]:
        directions, _, _, constraint_names = self._intervals
        variances = np.sum(directions @ self._invert_matrix(self._factors)[0] * directions, axis=1)
        rows = np.flatnonzero(self._factors.precision * variances > _MIN_BOUND_PRECISION_FRACTION)
        texts = []
        if truncated := [self.parameter_names[row] for row in rows if not constraint_names[row]]:
            texts.append(
                f"The prior bounds of {', '.join(truncated)} truncate the posterior and reduce the "
                "errors. The theory is linearised across those priors: sample for final intervals."
            )
        if names := [name for row in rows for name in constraint_names[row]]:
            texts.append(
                f"The posterior is truncated by {' and '.join(names)}, which reduces the errors. "
                "Constraints are linearised about this point: sample for final intervals."
            )
        return texts

    def _list_convex_parameters(self) -> list[str]:
        """List the main parameters of a negative curvature that matters within the bounds."""
        if not self.parameter_names:
            return []
        allowance = _MIN_BOUND_PRECISION_FRACTION * np.diag(self._flat_prior_precision)
        values, vectors = np.linalg.eigh((self.matrix + allowance) * self._matrix_scales)
        weights = np.sum(vectors[:, values < -_MAX_ROUNDING_CURVATURE] ** 2, axis=1)
        return [self.parameter_names[row] for row in np.flatnonzero(weights > 0.1 * weights.max())]

    def _match_parameters(self, pattern: str) -> list[str]:
        if pattern in self.parameter_names:
            return [pattern]
        if pattern in self.fiducial:
            raise InputError(
                f"{pattern} is derived, so it cannot be fixed: give it a narrow prior."
            )
        if names := [name for name in self.parameter_names if fnmatchcase(name, pattern)]:
            return names
        raise make_unknown_name_error("free parameter", pattern, self.parameter_names)

    def _get_pair_covariance(self, first: str, second: str) -> np.ndarray:
        if first == second:
            raise InputError(f"A pair needs two different parameters, not {first} twice.")
        return self.covariance(first, second)

    @property
    def _quantity_jacobian(self) -> np.ndarray:
        return np.vstack([np.eye(len(self.parameter_names)), self.derived_slopes])

    @property
    def _gradient(self) -> np.ndarray:
        if self.gradient is None or self.ignore_bounds:
            return np.zeros(len(self.parameter_names))
        return self.gradient

    @property
    def _flat_prior_precision(self) -> np.ndarray:
        """The inverse variance of a uniform distribution between each parameter's bounds."""
        widths = [np.ptp(self.bounds.get(name, (-np.inf, np.inf))) for name in self.parameter_names]
        return 12 / np.square(widths)

    @property
    def _matrix_scales(self) -> np.ndarray:
        """The factors that make the matrices dimensionless, with a diagonal of about 1."""
        diagonal = abs(np.diag(self.data_matrix)) + np.diag(self.prior_matrix)
        diagonal = diagonal + self._flat_prior_precision
        units = np.where(diagonal > 0, diagonal, 1) ** -0.5
        return np.outer(units, units)

    @cached_property
    def _precision(self) -> np.ndarray:
        """`matrix`; without the data's negative eigenvalues if it has negative ones itself."""
        scales = self._matrix_scales
        if np.linalg.eigvalsh(self.matrix * scales).min(initial=0) > -_MAX_ROUNDING_CURVATURE:
            return self.matrix
        return remove_negative_eigenvalues(self.data_matrix * scales) / scales + self.prior_matrix

    @cached_property
    def _intervals(self) -> Intervals:
        """The bounds and constraints that apply, relative to `fiducial`."""
        bounds, constraints = ({}, ()) if self.ignore_bounds else (self.bounds, self.constraints)
        offsets = [
            np.subtract(bounds.get(name, (-np.inf, np.inf)), self.fiducial[name])
            for name in self.parameter_names
        ]
        low, high = np.reshape(offsets, (-1, 2)).T
        return build_intervals(low, high, constraints)

    @cached_property
    def _factors(self) -> BoundFactors:
        return self._fit_factors(self._gradient)

    def _fit_factors(self, gradient: np.ndarray) -> BoundFactors:
        directions, low, high, _ = self._intervals
        return fit_bound_factors(self._precision, gradient, directions, low, high)

    def _compute_mean(self, data_gradient: np.ndarray | float) -> np.ndarray:
        """Compute the mean less `fiducial`, with `data_gradient` added to the log density's."""
        gradient = self._gradient + data_gradient
        factors = self._fit_factors(gradient)
        linear = gradient + factors.linear @ self._intervals.directions
        return self._invert_matrix(factors)[0] @ linear

    def _invert_matrix(self, factors: BoundFactors) -> tuple[np.ndarray, np.ndarray]:
        """Compute a generalised inverse, and which quantities change along its null space."""
        directions = self._intervals.directions
        matrix = self._precision + directions.T * factors.precision @ directions
        diagonal = np.diag(matrix)
        # Units differ by twenty orders of magnitude (A_s), and correlations do not.
        units = np.where(diagonal > 0, diagonal, 1) ** -0.5
        values, vectors = np.linalg.eigh(matrix * np.outer(units, units))
        kept = values > _MIN_RELATIVE_EIGENVALUE * values.max(initial=0)
        root = units[:, None] * vectors[:, kept] / np.sqrt(values[kept])
        jacobian = self._quantity_jacobian * units
        null_component = np.linalg.norm(jacobian @ vectors[:, ~kept], axis=1)
        return root @ root.T, null_component > 1e-6 * np.linalg.norm(jacobian, axis=1)

    @cached_property
    def _covariance(self) -> np.ndarray:
        inverse, is_unconstrained = self._invert_matrix(self._factors)
        covariance = self._quantity_jacobian @ inverse @ self._quantity_jacobian.T
        covariance[is_unconstrained] = covariance[:, is_unconstrained] = np.nan
        covariance[is_unconstrained, is_unconstrained] = np.inf
        return covariance


def remove_negative_eigenvalues(matrix: np.ndarray) -> np.ndarray:
    """Compute the nearest positive semi-definite matrix to the symmetric `matrix`."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * np.maximum(values, 0) @ vectors.T


def make_unconstrained_fisher(free: Sequence[str], derived: Sequence[str]) -> Fisher:
    """Build a `Fisher` with no information, whose `derived` names depend on every `free` one."""
    zeros = np.zeros((len(free), len(free)))
    fiducial = dict.fromkeys([*free, *derived], 0.0)
    return Fisher(list(free), fiducial, zeros, zeros, np.ones((len(derived), len(free))), {})
