"""Reading the arrays of an npz file as a table."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from limberjax.data.files import wrap_read_errors
from limberjax.data.tables.table import Column, Table, validate_row_count
from limberjax.errors import InputError, make_unknown_name_error


def read_npz_table(
    path: Path, description: str, array_name: int | str | None, is_key_name: Callable[[str], bool]
) -> Table:
    """Read one array, with the coordinate arrays of the file.

    The array is either a vector of values, a structured array, or a matrix that includes the
    coordinates. The longer axis of a matrix runs over the samples.

    Args:
        path: The file.
        description: What the file contains, such as "n(z) table", for messages.
        array_name: The array to read. It is optional if only one is not a coordinate.
        is_key_name: Whether an array's name is that of a coordinate.
    """
    source = f"{description} {path}"
    with wrap_read_errors(path, description), np.load(path) as archive:
        # The array z is the coordinate of any table, including a beam.
        keys = [name for name in archive if name == "z" or is_key_name(name)]
        candidates = [name for name in archive if name not in keys]
        if array_name is None and len(candidates) != 1:
            raise InputError(
                f"The {source} has the arrays {', '.join(archive) or 'none'}: name the one with "
                "the values with column."
            )
        name = candidates[0] if array_name is None else str(array_name)
        if name not in candidates:
            raise make_unknown_name_error(f"array in {path}", name, candidates)
        array = np.atleast_1d(archive[name].squeeze())
        coordinates = [(key, archive[key].squeeze()) for key in keys]
        if array.dtype.names:
            vectors = [(field, array[field]) for field in array.dtype.names]
        elif coordinates:
            matching = [(key, vector) for key, vector in coordinates if vector.shape == array.shape]
            vectors = [*(matching or coordinates), (name, array)]
        elif array.ndim == 2:
            # LimberJack stores z and n(z) as the two rows of one array.
            vectors = [("", row) for row in (array if len(array) <= array.shape[1] else array.T)]
        else:
            raise InputError(
                f"The array {name!r} of the {source} has shape {array.shape}. Expected a matrix "
                "that includes the coordinates, or a separate coordinate array such as z."
            )
        if any(v.ndim != 1 or v.shape != vectors[0][1].shape or not v.size for _, v in vectors):
            shapes = ", ".join(f"{key} {vector.shape}" for key, vector in vectors[:10])
            raise InputError(f"The {source} needs vectors of equal length, but has {shapes}.")
        validate_row_count(len(vectors[0][1]), source)
        vectors = [(key, vector.astype(float, casting="same_kind")) for key, vector in vectors]
    return Table(source, tuple(Column(key, v, np.ma.array(v), True) for key, v in vectors))
