"""Covariance matrices, which stay sparse where a file stores only a diagonal or blocks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import scipy

Covariance: TypeAlias = "np.ndarray | scipy.sparse.csr_array"


def select_covariance(covariance: Covariance, rows: Sequence[int] | np.ndarray) -> Covariance:
    """Select the rows and columns `rows`. Selecting all of them in order makes no copy."""
    rows = np.asarray(rows)
    if np.array_equal(rows, np.arange(covariance.shape[0])):
        return covariance
    if isinstance(covariance, np.ndarray):
        return covariance[np.ix_(rows, rows)]
    return covariance[rows][:, rows]


def densify_covariance(covariance: Covariance) -> np.ndarray:
    """Convert a sparse covariance to an array; return an array unchanged."""
    return covariance if isinstance(covariance, np.ndarray) else covariance.toarray()


def join_covariances(blocks: Sequence[Covariance]) -> Covariance:
    """Build the block-diagonal covariance of independent parts. It is sparse if any part is."""
    if len(blocks) == 1:
        return blocks[0]
    if all(isinstance(block, np.ndarray) for block in blocks):
        return scipy.linalg.block_diag(*blocks)
    return scipy.sparse.block_diag([scipy.sparse.csr_array(block) for block in blocks], "csr")


def split_diagonal_blocks(covariance: Covariance) -> list[np.ndarray]:
    """Split a covariance into its smallest contiguous diagonal blocks."""
    indices = np.arange(covariance.shape[0])
    rows, columns = covariance.nonzero()
    last_linked = indices.copy()
    np.maximum.at(last_linked, np.minimum(rows, columns), np.maximum(rows, columns))
    stops = np.flatnonzero(np.maximum.accumulate(last_linked) == indices) + 1
    return [densify_covariance(covariance[a:b, a:b]) for a, b in pairwise([0, *stops])]
