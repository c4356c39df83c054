"""Data with a fixed covariance, factorised for chi2 and whitening."""

from collections.abc import Callable, Sequence
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from limberjax.data.covariance_matrix import (
    Covariance,
    densify_covariance,
    join_covariances,
    select_covariance,
)
from limberjax.errors import InputError
from limberjax.numerics.arrays import Values

# Covariances that were integrated numerically are not quite symmetric: KiDS-1000's is off by 0.02.
_MAX_ASYMMETRY = 0.05
# Smaller groups are merged, which bounds the loops over them for a large diagonal covariance.
_TARGET_GROUP_COUNT = 500


class FactorizedGaussian:
    """Data and their covariance, checked and factorised.

    Groups of points that are independent, as the bands of a Gaussian covariance are, cost only the
    sum of their own sizes.

    Attributes:
        covariance: As given: an array, or a SciPy sparse array.
        variance_inflation: For each point, the factor by which `covariance` exceeds the one whose
            inverse is unbiased. It is above 1 where the noise of an estimated covariance widens it.
        errors: The standard deviations. They span many decades, and correlations do not.
        asymmetry: The largest difference between mirrored correlations, whose mean is used.
    """

    def __init__(
        self,
        data: np.ndarray,
        covariance: Covariance,
        label: str = "The covariance",
        variance_inflation: np.ndarray | None = None,
    ) -> None:
        if (invalid_rows := np.flatnonzero(~np.isfinite(data))).size:
            raise InputError(
                f"Data point {invalid_rows[0]} (after cuts, from 0) is {data[invalid_rows[0]]}."
            )
        self.data, self.errors = data, _compute_standard_deviations(covariance, label)
        self.covariance = covariance
        self.variance_inflation = (
            np.ones(len(data)) if variance_inflation is None else variance_inflation
        )
        self._groups = _find_independent_groups(covariance)
        self._factors, self.asymmetry = [], 0.0
        for rows in self._groups:
            block = densify_covariance(select_covariance(covariance, rows))
            correlation = block / self.errors[rows] / self.errors[rows, None]
            skew = correlation - correlation.T
            self.asymmetry = max(self.asymmetry, float(skew.max()))
            if self.asymmetry > _MAX_ASYMMETRY:
                raise InputError(
                    f"{label} is not symmetric: mirrored correlations differ by "
                    f"{self.asymmetry:.3g}."
                )
            skew /= 2
            correlation -= skew
            self._factors.append(_compute_upper_cholesky(correlation, label))

    @classmethod
    def from_independent(cls, parts: Sequence["FactorizedGaussian"]) -> "FactorizedGaussian":
        """Concatenate independent data. Without `parts`, the result has no points."""
        if len(parts) == 1:
            return parts[0]
        if not parts:
            return cls(np.zeros(0), np.zeros((0, 0)))
        return cls(
            np.concatenate([part.data for part in parts]),
            join_covariances([part.covariance for part in parts]),
            variance_inflation=np.concatenate([part.variance_inflation for part in parts]),
        )

    @property
    def signal_to_noise(self) -> float:
        """sqrt(data^T C^-1 data)."""
        return float(np.sqrt(self.delta_chi2(self.data)))

    @property
    def log_normalisation(self) -> float:
        """-ln det(2 pi C) / 2, which makes -chi2 / 2 the log of a density of the data."""
        pivots = np.concatenate([np.zeros(0), *map(np.diag, self._factors)])
        return float(-np.log(np.sqrt(2 * np.pi) * self.errors * pivots).sum())

    def chi2(self, theory: Values) -> jax.Array:
        """Compute (theory - data)^T C^-1 (theory - data). `theory` may be traced."""
        if not self._groups:
            return jnp.zeros(())
        return self._quadratic_form(jnp.asarray((theory - self.data) / self.errors))

    def whiten_residuals(self, differences: np.ndarray) -> np.ndarray:
        """Transform `differences`, [..., point], to the basis where the noise is a unit normal."""
        scaled = np.asarray(differences) / self.errors
        for rows, factor in zip(self._groups, self._factors, strict=True):
            scaled[..., rows] = scipy.linalg.solve_triangular(
                factor, scaled[..., rows].T, trans="T", check_finite=False
            ).T
        return scaled

    def delta_chi2(self, differences: np.ndarray) -> np.ndarray:
        """Compute d^T C^-1 d for concrete `differences` d, [..., point], without inverting C."""
        return np.sum(self.whiten_residuals(differences) ** 2, axis=-1)

    def compute_goodness_of_fit(
        self, residuals: np.ndarray, rows: np.ndarray | None = None
    ) -> float:
        """Compute the chi2 whose mean is the number of points, for a p-value.

        Args:
            residuals: The theory minus the data, at every point.
            rows: The points to use, with their own block of the covariance; by default all.
        """
        scaled = np.asarray(residuals) * np.sqrt(self.variance_inflation)
        if rows is None:
            return float(self.delta_chi2(scaled))
        subset = FactorizedGaussian(self.data[rows], select_covariance(self.covariance, rows))
        return float(subset.delta_chi2(scaled[rows]))

    def unwhiten_residuals(self, unit_normals: np.ndarray) -> np.ndarray:
        """Invert `whiten_residuals`."""
        scaled = np.empty_like(unit_normals)
        for rows, factor in zip(self._groups, self._factors, strict=True):
            scaled[..., rows] = unit_normals[..., rows] @ factor
        return scaled * self.errors

    @cached_property
    def _quadratic_form(self) -> Callable[[jax.Array], jax.Array]:
        # Groups are padded to one size, so that the jaxpr size does not depend on their count.
        group_count, size = len(self._groups), max(map(len, self._groups))
        row_indices = np.zeros((group_count, size), np.int32)
        precision = np.zeros((group_count, size, size))
        for group, (rows, factor) in enumerate(zip(self._groups, self._factors, strict=True)):
            upper, used = scipy.linalg.lapack.dpotri(factor)[0], slice(len(rows))
            row_indices[group, used] = rows
            precision[group, used, used] = upper + np.triu(upper, 1).T

        def apply_precision(groups: jax.Array) -> jax.Array:
            return precision[0] @ groups if group_count == 1 else jnp.matvec(precision, groups)

        @jax.custom_jvp
        def compute_quadratic_form(groups: jax.Array) -> jax.Array:
            return jnp.vdot(groups, apply_precision(groups))

        @compute_quadratic_form.defjvp
        def compute_jvp(
            primals: tuple[jax.Array], tangents: tuple[jax.Array]
        ) -> tuple[jax.Array, jax.Array]:
            # The gradient reuses the value's one product with the matrix.
            weighted = apply_precision(primals[0])
            return (primals[0] * weighted).sum(), 2 * (weighted * tangents[0]).sum()

        if group_count == 1:
            return compute_quadratic_form
        return lambda residuals: compute_quadratic_form(residuals[row_indices])


def _compute_standard_deviations(covariance: Covariance, label: str) -> np.ndarray:
    if not covariance.shape[0]:
        return np.zeros(0)
    if not np.isfinite([covariance.min(), covariance.max()]).all():
        raise InputError(f"{label} holds NaN or infinity.")
    variances = covariance.diagonal()
    if variances.min() <= 0:
        raise InputError(
            f"{label} is not positive definite: the variance in row {variances.argmin()} "
            f"(after cuts, from 0) is {variances.min():g}."
        )
    return np.sqrt(variances)


def _find_independent_groups(covariance: Covariance) -> list[np.ndarray]:
    """Find the rows of each independent group; one group unless several halve the storage."""
    row_count = covariance.shape[0]
    if not row_count:
        return []
    is_nonzero, single_group = covariance != 0, [np.arange(row_count)]
    if is_nonzero.sum() > row_count**2 / 2:
        return single_group
    _, component = scipy.sparse.csgraph.connected_components(scipy.sparse.csr_array(is_nonzero))
    sizes = np.bincount(component)
    # Groups are padded to one size, so components share a group where they fit in it.
    capacity = max(int(sizes.max()), row_count // _TARGET_GROUP_COUNT)
    group_of_component, group_count, used = np.empty_like(sizes), 1, 0
    for index, size in enumerate(sizes):
        if used + size > capacity:
            group_count, used = group_count + 1, 0
        group_of_component[index], used = group_count - 1, used + size
    if group_count * capacity**2 > row_count**2 / 2:
        return single_group
    group = group_of_component[component]
    return [np.flatnonzero(group == index) for index in range(group_count)]


def _compute_upper_cholesky(correlation: np.ndarray, label: str) -> np.ndarray:
    factor, status = scipy.linalg.lapack.dpotrf(correlation.T)
    # A singular matrix, as from a repeated point, can pass with a pivot of rounding size.
    if status or np.diag(factor).min() < 1e-7:
        min_eigenvalue = scipy.linalg.eigvalsh(correlation, subset_by_index=(0, 0))[0]
        raise InputError(
            f"{label} is not positive definite: the smallest eigenvalue of its correlation matrix "
            f"is {min_eigenvalue:.3g}."
        )
    return factor
