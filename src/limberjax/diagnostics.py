"""Finds the model that made a concrete result NaN. It runs only after such a failure."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.background.solution import Z_MAX
from limberjax.cosmology_tables import CosmologyTables, Reads, expand_reads
from limberjax.numerics.arrays import Values, is_concrete

_DEFAULT_Z = np.expm1(np.linspace(0, np.log1p(Z_MAX), 200))
_DEFAULT_K = np.geomspace(1e-4, 1e3, 64)[:, None]


def has_concrete_nan(values: Values) -> bool:
    """Whether `values` is concrete and contains a NaN."""
    return is_concrete(values) and bool(np.isnan(np.asarray(values)).any())


def find_nan_cause(
    cosmology: Any, z: np.ndarray | None, k: np.ndarray | None, reads: Reads, *, is_projection: bool
) -> str | None:
    """Evaluate each model in order of dependence, and describe the first that is undefined.

    Args:
        cosmology: A `Cosmology` with concrete parameters. A model whose limits they violate
            raises its own `InputError`.
        z: The redshifts that the result read, or None for all up to `Z_MAX`.
        k: The wavenumbers in 1/Mpc, which broadcast with `z`, or None for a wide range.
        reads: What the result read, as in `Cosmology.solve`.
        is_projection: Whether the result needs a positive transverse distance.

    Returns:
        The message, or None if every model is finite there.
    """
    z = _DEFAULT_Z if z is None else z
    k, z = (_DEFAULT_K, np.ravel(z)) if k is None else (k, z)
    reads = expand_reads(reads)
    growth, linear, nonlinear = (
        type(model).__name__ for model in (cosmology.growth, cosmology.linear, cosmology.nonlinear)
    )

    def check_models() -> list[jax.Array]:
        tables = CosmologyTables(cosmology).solve(reads)
        background = tables.background
        transverse = background.compute_transverse_distance(background.comoving_distance(z))
        checks = [
            (background.hubble(z) > 0) & jnp.isfinite(background.growth_factor(z)),
            (tables.compute_growth_factor(z) > 0) & jnp.isfinite(tables.compute_growth_rate(z)),
            (transverse >= 0) | (not is_projection),
        ]
        if "linear" in reads:
            checks.append(jnp.isfinite(tables.linear.ln_power(np.log(k), z)))
        if "nonlinear" in reads:
            checks.append(jnp.isfinite(tables.compute_ln_power(np.log(k), z)))
        return checks

    source = "the cosmological parameters" if cosmology.expansion is None else "the table of H(z)"
    causes = [
        f"H(z) from {source} is not positive and finite at z = {{z:.4g}}.",
        f"The growth factor of {growth} is not positive and differentiable at z = {{z:.4g}}.",
        f"With Omega_k = {cosmology.params.Omega_k:g}, z = {{z:.4g}} lies beyond the antipode of "
        "the closed universe, where angular spectra are undefined.",
        f"The linear model {linear} gives no positive, finite P at k = {{k:.4g}} /Mpc, "
        "z = {z:.4g}.",
        f"The non-linear model {nonlinear} gives no positive, finite P at k = {{k:.4g}} /Mpc, "
        "z = {z:.4g}.",
    ]
    for cause, passed in zip(causes, jax.jit(check_models)(), strict=False):
        is_valid, all_k, all_z = np.broadcast_arrays(passed, k, z)
        if not is_valid.all():
            return cause.format(k=all_k[~is_valid][0], z=all_z[~is_valid][0])
    return None
