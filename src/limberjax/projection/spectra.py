"""The public functions for angular power spectra."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations_with_replacement

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.cosmology import AnyCosmology, raise_if_nan
from limberjax.errors import InputError
from limberjax.numerics.arrays import (
    Values,
    is_concrete,
    mask_with_nan,
    to_float_array,
    to_float_scalar,
)
from limberjax.numerics.interpolation import STENCIL, interpolate_columns
from limberjax.projection.ell_interpolation import EllInterpolation, get_bao_redshift_ranges
from limberjax.projection.kernels import Pairs, stack_tracers
from limberjax.projection.non_limber_taper import TAPER_END, select_non_limber_ell
from limberjax.projection.projector import Projector
from limberjax.projection.redshift_grid import (
    GridRequirements,
    PhotoZRange,
    build_redshift_grid,
)
from limberjax.tracers.probes import Tracer
from limberjax.validity import Limit, check_limits, is_within_limits

ELL_MAX = 1e7
MAX_TRACERS = 200
MAX_MULTIPOLES = 200_000


def angular_cl(
    cosmology: AnyCosmology,
    first: Tracer,
    second: Tracer,
    ell: ArrayLike,
    *,
    limber_above: float = 0,
    b_modes: bool = False,
) -> jax.Array:
    """The angular power spectrum of two tracers, with `ell`'s shape.

    Under Limber's approximation it is the integral of W_a W_b P((ell + 1/2) / chi, z) / chi^2 dchi
    (arXiv:2310.08306, Eq. 2), where chi is the transverse distance. It has no unit, except for
    kelvin from each `ISW`.

    `ell` need not be integers. The projection is non-Limber up to `limber_above`, and passes
    smoothly to Limber's approximation by 1.25 times that; 0 is Limber's at every ell.
    With `b_modes` it is the BB spectrum of two shear tracers, zero unless both have `TATT`.
    """
    return _compute_spectra(cosmology, (first, second), ell, limber_above, b_modes, all_pairs=False)


def angular_cl_matrix(
    cosmology: AnyCosmology,
    tracers: Sequence[Tracer],
    ell: ArrayLike,
    *,
    limber_above: float = 0,
    b_modes: bool = False,
) -> jax.Array:
    """The spectra of all pairs of tracers, with shape (tracers, tracers) + ell.shape."""
    return _compute_spectra(cosmology, tuple(tracers), ell, limber_above, b_modes, all_pairs=True)


def evaluate_non_limber_correction(
    cosmology: AnyCosmology, tracers: Sequence[Tracer], pairs: Pairs, ell: np.ndarray
) -> jax.Array:
    """Compute the non-Limber C_ell less Limber's at the ascending `ell`, as [pair, ell]."""
    projector = _build_projector(tracers, ell, pairs, (), ell, cosmology.accuracy)
    return projector.compute_correction_in_stages(cosmology, stack_tracers(tracers))


def _build_projector(
    tracers: Sequence[Tracer],
    ell: Values,
    pairs: Pairs,
    b_pairs: Pairs,
    non_limber_ell: np.ndarray | None,
    accuracy: float,
) -> Projector:
    """Build a projector whose grid sizes are rounded up, so that other tracers can share them."""
    requirements = tuple(
        GridRequirements.from_tracer(tracer, PhotoZRange.from_tracer(tracer)) for tracer in tracers
    )
    grid = build_redshift_grid(requirements, 2.0, accuracy, round_up_size=True)
    projector = Projector(grid, ell, pairs, b_pairs)
    if non_limber_ell is None:
        return projector
    return projector.with_non_limber(requirements, non_limber_ell, accuracy, round_up_size=True)


def _compute_spectra(
    cosmology: AnyCosmology,
    tracers: tuple[Tracer, ...],
    ell: ArrayLike,
    limber_above: float,
    b_modes: bool,
    all_pairs: bool,
) -> jax.Array:
    if not is_concrete(limber_above):
        raise InputError("limber_above must be concrete: close over it, or make it static.")
    limber_above = float(to_float_scalar("limber_above", limber_above))
    for tracer in tracers:
        if not isinstance(tracer, Tracer):
            raise InputError(
                f"Expected a tracer such as NumberCounts, not {type(tracer).__name__}."
            )
        if b_modes and not tracer.is_shear:
            raise InputError(f"Only shear has B-modes, and {type(tracer).__name__} has spin 0.")
    ell = to_float_array("ell", ell)
    limits = [
        _build_ell_limit(ell),
        Limit("limber_above", limber_above, 0.0, ELL_MAX),
        Limit("The number of multipoles", ell.size, 1, MAX_MULTIPOLES),
        Limit("The number of tracers", len(tracers), 1, MAX_TRACERS),
    ]
    check_limits(limits, "limberjax")
    cosmology.enforce_limits()
    pairs = tuple(combinations_with_replacement(range(len(tracers)), 2)) if all_pairs else ((0, 1),)
    interpolation = (
        None if b_modes else _build_non_limber_interpolation(cosmology, tracers, ell, limber_above)
    )
    projector = _build_projector(
        tracers,
        ell.ravel(),
        pairs,
        pairs if b_modes else (),
        None if interpolation is None else interpolation.ell,
        cosmology.accuracy,
    )
    limber, correction, _ = projector.project_in_stages(cosmology, stack_tracers(tracers))
    spectra = _assemble_spectra(
        limber,
        correction,
        None if interpolation is None else interpolation.interpolation_matrix,
        ell,
        pairs=pairs,
        as_matrix=all_pairs,
        b_modes=bool(b_modes),
        is_ell_traced=not is_concrete(ell),
    )
    return raise_if_nan(spectra, cosmology, projector.redshift_grid.coarse_z)


def _build_non_limber_interpolation(
    cosmology: AnyCosmology, tracers: Sequence[Tracer], ell: Values, limber_above: float
) -> EllInterpolation | None:
    """Build the interpolation of the correction to `ell`; if that is traced, to every integer."""
    if not limber_above:
        return None
    indices: np.ndarray | slice = slice(None)
    if is_concrete(ell):
        requested_ell, indices = np.unique(np.ravel(ell), return_inverse=True)
    else:
        check_limits([Limit("limber_above", limber_above, high=1e5)], "a traced ell")
        requested_ell = np.arange(TAPER_END * limber_above + STENCIL)
    interpolation = select_non_limber_ell(
        requested_ell, limber_above, get_bao_redshift_ranges(tracers), cosmology.accuracy
    )
    return interpolation and interpolation._replace(
        interpolation_matrix=interpolation.interpolation_matrix[indices]
    )


def _interpolate_integer_ell(table: jax.Array, ell: Values) -> jax.Array:
    """Interpolate a [pair, integer ell] table that starts at ell = 0 to `ell`."""
    padded = jnp.pad(table.T, [(2, 0), (0, 0)], "edge")
    return interpolate_columns(padded, jnp.minimum(ell + 2, len(padded) - 3)).T


def _build_ell_limit(ell: Values) -> Limit:
    return Limit("ell", ell, 0.0, ELL_MAX)


@partial(jax.jit, static_argnames=("pairs", "as_matrix", "b_modes", "is_ell_traced"))
def _assemble_spectra(
    limber: jax.Array,
    correction: jax.Array | None,
    interpolation_matrix: jax.Array,
    ell: jax.Array,
    *,
    pairs: Pairs,
    as_matrix: bool,
    b_modes: bool,
    is_ell_traced: bool,
) -> jax.Array:
    """Add any non-Limber correction to a projector's spectra, and shape them like `ell`."""
    spectra = limber[: len(pairs)]
    if b_modes:
        spectra = mask_with_nan(~jnp.isnan(spectra), limber[len(pairs) :])
    if correction is not None:
        correction = correction @ interpolation_matrix.T
        spectra += (
            _interpolate_integer_ell(correction, ell.ravel()) if is_ell_traced else correction
        )
    if is_ell_traced:
        spectra = mask_with_nan(is_within_limits([_build_ell_limit(ell.ravel())]), spectra)
    if not as_matrix:
        return spectra.reshape(ell.shape)
    rows, columns = np.transpose(pairs)
    indices = np.zeros((rows.max() + 1,) * 2, dtype=int)
    indices[rows, columns] = indices[columns, rows] = np.arange(len(pairs))
    return spectra[indices].reshape(*indices.shape, *ell.shape)
