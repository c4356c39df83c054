"""The mass of each mode of a sampled posterior, and its Monte Carlo error."""

from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import softmax

from limberjax.inference.mixture import Mixture
from limberjax.inference.mixture_fit import TrainingSet, estimate_log_masses

# Components that overlap less than this are reported as separate modes.
_MIN_OVERLAP = 0.01
_MAX_TRAINING_DRAWS = 4000


class ModeMasses(NamedTuple):
    """The modes' posterior probabilities, [mode]."""

    masses: np.ndarray
    errors: np.ndarray
    memberships: np.ndarray
    """The probability that each draw belongs to each mode, [mode, chain, draw]."""


def compute_mode_masses(mixture: Mixture, u: np.ndarray, training: TrainingSet) -> ModeMasses:
    """Weigh the modes by the draws `u`, [chain, draw, dimension].

    The draws alone give no error for a mode that they seldom enter. So the error is at least that
    of a two-state Markov chain with the observed number of crossings, at the observed mass or at
    that estimated from the `training` draws, whichever gives more.
    """
    labels = mixture.group_components(_MIN_OVERLAP)
    if not labels.any():
        return ModeMasses(np.ones(1), np.zeros(1), np.ones((1, *u.shape[:2])))
    is_member = labels == np.arange(labels.max() + 1)[:, None]
    memberships = np.stack(
        [is_member @ np.exp(mixture.decompose(chain).log_responsibilities) for chain in u], axis=1
    )
    masses = memberships.mean(axis=(1, 2))
    with np.errstate(all="ignore"):
        ess = array_stats.ess(memberships, method="mean")
        errors = np.nan_to_num(memberships.std(axis=(1, 2)) / np.sqrt(ess))
    crossings = np.diff(memberships > 0.5, axis=-1).sum(axis=(1, 2))
    expected = softmax(estimate_log_masses(mixture, labels, training.thin(_MAX_TRAINING_DRAWS)))
    variances = np.maximum(masses * (1 - masses), expected * (1 - expected))
    crossing_errors = np.sqrt(2) * variances / np.sqrt(crossings + 1)
    return ModeMasses(masses, np.maximum(errors, crossing_errors), memberships)
