"""Trial points near known modes, at which to look for other modes. All are in unit normals."""

from collections.abc import Sequence

import numpy as np

from limberjax.inference.mode import Mode

_RANDOM_PROBES_PER_DIMENSION = 20
_RANDOM_PROBE_COUNT_RANGE = (200, 600)
_MAX_PAIR_PROBES = 1800
# In the mode's standard deviations, and then in the prior's.
_PAIR_DISTANCE = 9.0
_MAX_COORDINATE = 2.5


def draw_random_probes(modes: Sequence[Mode], rng: np.random.Generator) -> np.ndarray:
    """Redraw a random number of a mode's coordinates, on random scales; [probe, dimension]."""
    size = len(modes[0].position)
    count = int(np.clip(_RANDOM_PROBES_PER_DIMENSION * size, *_RANDOM_PROBE_COUNT_RANGE))
    origins = np.array([mode.position for mode in modes])[rng.integers(len(modes), size=count)]
    redrawn_count = np.exp(rng.uniform(0, np.log(size + 1), (count, 1)))
    is_redrawn = rng.random((count, size)).argsort(axis=1) < redrawn_count - 0.5
    # The centre ranges from the mode itself to beyond its mirror image in the prior's median.
    centres = origins * rng.uniform(-1.5, 1, (count, 1))
    scales = np.exp(rng.uniform(np.log(0.1), 0, (count, 1)))
    return np.where(is_redrawn, centres + scales * rng.standard_normal((count, size)), origins)


def build_pair_probes(mode: Mode, rng: np.random.Generator) -> np.ndarray:
    """Shift each pair of coordinates in all four directions; [probe, dimension].

    Above 30 dimensions it is a random selection of those shifts.
    """
    size = len(mode.position)
    first, second = np.triu_indices(size, 1)
    chosen = rng.permutation(4 * len(first))[:_MAX_PAIR_PROBES]
    distances = _PAIR_DISTANCE * np.linalg.norm(mode.root, axis=1)
    probes = np.tile(mode.position, (len(chosen), 1))
    for axis, sign in [(first[chosen // 4], chosen % 2), (second[chosen // 4], chosen // 2 % 2)]:
        shifted = mode.position[axis] + (2 * sign - 1) * distances[axis]
        probes[np.arange(len(chosen)), axis] = np.clip(shifted, -_MAX_COORDINATE, _MAX_COORDINATE)
    return probes
