"""The background along the line of sight: all that a radial kernel may depend on."""

from typing import NamedTuple

import jax

from limberjax.background.expansion import SPEED_OF_LIGHT
from limberjax.background.solution import Background
from limberjax.numerics.arrays import Values
from limberjax.solved_cosmology import SolvedCosmology


class LineOfSight(NamedTuple):
    """Background quantities at a projection's redshifts."""

    background: Background
    """For other redshifts; `background.params` holds the cosmological parameters."""
    z: Values
    distance: jax.Array
    """The radial comoving distance in Mpc."""
    transverse_distance: jax.Array
    """The comoving angular-diameter distance in Mpc."""
    hubble: jax.Array
    """H / c = dz / dchi, in 1/Mpc."""
    growth_factor: jax.Array
    growth_rate: jax.Array
    cell_edges: Values | None = None
    """If `z` are the centres of cells, their edges as in `RedshiftGrid.edges`."""


def evaluate_line_of_sight(
    solved: SolvedCosmology, z: Values, cell_edges: Values | None = None
) -> LineOfSight:
    """Evaluate the background and the chosen growth at `z`."""
    background = solved.background
    distance = background.comoving_distance(z)
    return LineOfSight(
        background,
        z,
        distance,
        background.compute_transverse_distance(distance),
        background.hubble(z) / SPEED_OF_LIGHT,
        solved.compute_growth_factor(z),
        solved.compute_growth_rate(z),
        cell_edges,
    )
