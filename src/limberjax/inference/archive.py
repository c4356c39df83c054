"""Named arrays as bytes, for checkpoints. Nothing is pickled."""

import io
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

Arrays: TypeAlias = dict[str, np.ndarray]


def serialize_arrays(arrays: Mapping[str, Any]) -> bytes:
    """The contents of an npz file."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def deserialize_arrays(contents: bytes | bytearray) -> Arrays:
    """The arrays again. Each has a checksum, so damage raises `zipfile.BadZipFile`."""
    with np.lib.npyio.NpzFile(io.BytesIO(contents), allow_pickle=False) as arrays:
        return dict(arrays)
