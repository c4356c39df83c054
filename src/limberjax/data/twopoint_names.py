"""Tracer names for the kernels of a 2pt file, which may stand for more than one field."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from limberjax.data.measurements import Statistic, TracerKind
from limberjax.errors import InputError, make_unknown_name_error


class Field(NamedTuple):
    """One side of a data extension: its name and that of its kernel, in lower case."""

    extension: str
    kernel: str
    kind: TracerKind


def name_fields(
    spectra: list[tuple[Statistic, list[Field]]], kernel_names: Mapping[str, Mapping[str, str]]
) -> tuple[dict[Field, str], list[str]]:
    """Name each field's tracers, up to the bin number, and return notes on shared kernels.

    The name is the kernel's, unless the file shows that one kernel stands for different fields:
    they are of different kinds, or are convergence maps of which one spectrum is stored twice.
    """
    fields = list(dict.fromkeys(field for _, pair in spectra for field in pair))
    requested = _select_requested_names(fields, kernel_names)
    names = {field: requested.get(field, field.kernel.removeprefix("nz_")) for field in fields}
    counts = Counter((statistic, *_sort_pair(pair, names)) for statistic, pair in spectra)
    repeated = {
        (name, kind) for (_, *pair), count in counts.items() for name, kind in pair if count > 1
    }
    groups = defaultdict(list)
    for field in fields:
        groups[names[field]].append(field)
    notes = []
    for name, group in groups.items():
        listed = ", ".join(dict.fromkeys(field.extension for field in group))
        if any(field in requested for field in group):
            # A map has no n(z), so its kernel does not identify it.
            sources = {
                f.kind if f.kind is TracerKind.CMB_LENSING else (f.kernel, f.kind) for f in group
            }
            if len(sources) > 1:
                raise InputError(
                    f"data.kernel_names gives different fields of {listed} the one name {name!r}."
                )
            continue
        maps = [field for field in group if field.kind is TracerKind.CMB_LENSING]
        if len({field.kind for field in group}) > 1:
            names |= {field: f"{name}_{field.kind}" for field in group}
        if (name, TracerKind.CMB_LENSING) in repeated:
            names |= {field: f"{name}_{field.extension}" for field in maps}
        if new_names := {f"{names[field]}_*": None for field in group if names[field] != name}:
            notes.append(
                f"The kernel {group[0].kernel} stands for different fields in {listed}: "
                f"its tracers are {', '.join(new_names)}"
            )
        elif len(maps) > 1:
            notes.append(
                f"The kernel {group[0].kernel} is taken as one map in {listed}. "
                "If they hold different maps, name them with data.kernel_names"
            )
    return names, notes


def _sort_pair(pair: list[Field], names: Mapping[Field, str]) -> list[tuple[str, TracerKind]]:
    return sorted((names[field], field.kind) for field in pair)


def _select_requested_names(
    fields: list[Field], kernel_names: Mapping[str, Mapping[str, str]]
) -> dict[Field, str]:
    requested: dict[Field, str] = {}
    for extension, renames in kernel_names.items():
        own_fields = [field for field in fields if field.extension == extension.lower()]
        if not own_fields:
            valid = [field.extension for field in fields]
            raise make_unknown_name_error("extension in data.kernel_names", extension, valid)
        for kernel, name in renames.items():
            if not (matches := [field for field in own_fields if field.kernel == kernel.lower()]):
                valid = [field.kernel for field in own_fields]
                raise make_unknown_name_error(
                    f"kernel in data.kernel_names.{extension}", kernel, valid
                )
            requested |= dict.fromkeys(matches, name)
    return requested
