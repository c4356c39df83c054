"""The rules by which a config file overrides those that it includes."""

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import Any

from limberjax.errors import InputError
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import is_pattern

# The dotted keys of mappings whose own keys select one of several alternatives.
_CHOICE_PATTERNS = (("model", "*"), ("tracers", "*", "nz"), ("survey", "samples", "*", "nz"))


def merge_documents(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Merge two parsed config files into a new document, in which `update` takes precedence.

    Mappings are merged key by key, and `null` removes an entry of a section. Data sets are
    concatenated, and so are constraints, which `null` or `[]` clears. Any other list, a prior, and
    a choice of another alternative replace the old value whole.
    """
    base = _remove_replaced_priors(base, update)
    merged = dict(base)
    for key, value in update.items():
        if key == "data" and base.get(key) and value:
            merged[key] = [*_to_list(base[key]), *_to_list(value)]
        elif key == "multivariate_normal" and _list_groups(update):
            merged[key] = [*_to_list(base.get(key, [])), *value]
        elif key == "constraints" and value is None:
            merged[key] = []
        elif key == "constraints" and base.get(key) and value and isinstance(value, list):
            earlier = _to_list(base[key])
            merged[key] = [*earlier, *(text for text in value if text not in earlier)]
        else:
            merged[key] = _merge_values(base.get(key), value, (key,))
    if isinstance(changes := update.get("tracers"), dict):
        for name, options in changes.items():
            # Within one file, a later key overrides an earlier one.
            names = list_tracer_options(options) - _find_shadowed_options(changes, name).keys()
            merged["tracers"] = prioritize_tracer_options(merged["tracers"], name, names)
    return merged


def list_tracer_options(options: Any) -> set[str]:
    """List the options that an entry of `tracers` sets."""
    items = options.items() if isinstance(options, dict) else ()
    return {option for option, value in items if value is not None}


def prioritize_tracer_options(
    tracers: dict[str, Any], name: str, options: Collection[str]
) -> dict[str, Any]:
    """Reorder `tracers` so that no later pattern overrides the `options` of the entry `name`.

    Every other option keeps its effective value.

    Raises:
        InputError: If that needs a pattern to be moved, which could override other entries.
    """
    shadowed = _find_shadowed_options(tracers, name)
    conflicts = [option for option in shadowed if option in options]
    if not conflicts:
        return tracers
    if is_pattern(str(name)):
        raise InputError(
            f"tracers.{name}.{conflicts[0]} would have no effect, because the later pattern "
            f"{shadowed[conflicts[0]]!r} also sets it. Set it there, or for each tracer by name."
        )
    kept = {key: x for key, x in tracers[name].items() if key in options or key not in shadowed}
    return {key: x for key, x in tracers.items() if key != name} | {name: kept}


def is_prior(value: Any) -> bool:
    """Check whether a parsed value has the form of a prior."""
    return isinstance(value, dict) and bool(value.keys() & Prior.model_fields.keys() - {"bounds"})


def is_choice(keys: tuple[Any, ...]) -> bool:
    """Check whether the mapping at `keys` holds exactly one of several alternatives."""
    return any(
        len(keys) == len(pattern) and all(map(fnmatchcase, map(str, keys), pattern))
        for pattern in _CHOICE_PATTERNS
    )


def _find_shadowed_options(tracers: dict[str, Any], name: str) -> dict[str, str]:
    """Map each option of the entry `name` that a later pattern also sets to that pattern."""
    if name not in tracers:
        return {}
    keys = list(tracers)
    return {
        option: pattern
        for pattern in keys[keys.index(name) + 1 :]
        if fnmatchcase(str(name), str(pattern))
        for option in list_tracer_options(tracers[pattern]) & list_tracer_options(tracers[name])
    }


def _merge_values(base: Any, update: Any, keys: tuple[Any, ...]) -> Any:
    if not (isinstance(base, dict) and isinstance(update, dict)):
        return update
    if len(keys) > 1 and (is_prior(base) or (is_choice(keys) and base.keys() != update.keys())):
        return update
    merged = dict(base)
    for key, value in update.items():
        if value is None and key in base:
            del merged[key]
        else:
            merged[key] = _merge_values(base.get(key), value, (*keys, key))
    return merged


def _remove_replaced_priors(base: dict[str, Any], update: dict[str, Any]) -> dict[str, Any]:
    """Remove from `base` the priors that `update` replaces across sections.

    A `multivariate_normal` group is removed only if all its members are replaced. Otherwise
    validation reports the member that is given twice.
    """
    base = dict(base)
    members = [name for group in _list_groups(update) for name in _list_members(group)]
    if isinstance(parameters := base.get("parameters"), dict):
        base["parameters"] = {name: x for name, x in parameters.items() if name not in members}
    if isinstance(parameters := update.get("parameters"), dict):
        members += parameters
    if groups := _list_groups(base):
        base["multivariate_normal"] = [
            group
            for group in groups
            if not (names := _list_members(group)) or any(name not in members for name in names)
        ]
    return base


def _list_groups(document: dict[str, Any]) -> list[Any]:
    groups = document.get("multivariate_normal")
    return groups if isinstance(groups, list) else []


def _list_members(group: Any) -> list[Any]:
    return _to_list(group.get("parameters", [])) if isinstance(group, dict) else []


def _to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
