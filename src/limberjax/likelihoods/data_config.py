"""The schema of an entry of a config's `data`, and the parts that the entries select."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any, Self

import pydantic

from limberjax.data.measurements import Measurements
from limberjax.errors import InputError
from limberjax.likelihoods.part import LikelihoodPart, PartInputs
from limberjax.registry.entries import REGISTRY

PART_CLASSES: list[type[LikelihoodPart]] = [
    resolve_name(str(entry)) for entry in REGISTRY["likelihood"].values()
]


# Pydantic orders the fields from the last base class to the first.
class DataConfig(*(part.schema for part in reversed(PART_CLASSES))):  # type: ignore[misc]
    """One entry of `data`. It has the keys of every registered likelihood."""

    @pydantic.model_validator(mode="after")
    def _require_data(self) -> Self:
        if not any(_is_selected(part, self) for part in PART_CLASSES):
            keys = ", ".join(key for part in PART_CLASSES for key in part.data_keys)
            raise ValueError(f"an entry needs one of {keys}")
        return self


def build_parts(config: Any, measurements: Measurements | None) -> list[LikelihoodPart]:
    """Build the parts of a `Config`, in the order of the data vector."""
    entries: Mapping[str, DataConfig] = config.data_entries
    requests = [
        (part, {key: entry for key, entry in entries.items() if _is_selected(part, entry)})
        for part in PART_CLASSES
        if part.joins_entries
    ]
    first_keys: dict[tuple[type, str], str] = {}
    for key, entry in entries.items():
        for part in PART_CLASSES:
            if part.joins_entries or not _is_selected(part, entry):
                continue
            options = repr(entry.model_dump(include=set(part.schema.model_fields)))
            if (first_key := first_keys.setdefault((part, options), key)) != key:
                raise InputError(
                    f"{key}.{part.data_keys[0]} repeats {first_key}.{part.data_keys[0]}, so it "
                    "would be counted twice. Remove one of them."
                )
            requests.append((part, {key: entry}))
    parts = (
        part.from_inputs(PartInputs(selected, config, measurements)) for part, selected in requests
    )
    return [part for part in parts if part is not None]


def _is_selected(part: type[LikelihoodPart], entry: DataConfig) -> bool:
    return any(getattr(entry, key) is not None for key in part.data_keys)
