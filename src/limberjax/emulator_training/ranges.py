"""An emulator's ranges, from a YAML file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pydantic

from limberjax.data.files import read_yaml
from limberjax.data.schema import StrictSchema
from limberjax.power.emulator_weights import EmulatorRanges


def read_ranges(path: Path | None) -> EmulatorRanges:
    """Read `name: [low, high]` entries. The other ranges are those of the shipped weights."""
    shipped = EmulatorRanges()
    if path is None:
        return shipped
    keys: dict[str, Any] = {
        name: (tuple[float, float], bounds) for name, bounds in asdict(shipped).items()
    }
    schema = pydantic.create_model("Ranges", __base__=StrictSchema, **keys)
    return EmulatorRanges(**dict(read_yaml(path, "ranges file", schema)))
