"""`ParameterSpace`: the named parameters of an analysis, and how each gets its value."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cached_property, reduce
from operator import and_, itemgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax.numpy as jnp
import numpy as np

from limberjax.errors import InputError, make_unknown_name_error
from limberjax.numerics.arrays import Values, get_array_module, is_concrete
from limberjax.parameters.expressions import parse_constraint, parse_expression
from limberjax.parameters.priors import Prior

ResultT = TypeVar("ResultT")


class UnconstrainedParameterError(InputError):
    """The free parameters `names` have no effect on any likelihood."""

    def __init__(self, message: str, names: Collection[str] = ()) -> None:
        super().__init__(message)
        self.names = set(names)


class Formula(NamedTuple):
    """A value that is computed from other named values.

    Attributes:
        inputs: The names that it depends on.
        compute: Maps a lookup of those names to the value.
        description: Its origin, for messages.
        needs_solution: Whether it reads a solved model, and not only arithmetic. Then `compute`
            takes `ParameterValues`, and is never called during set-up.
    """

    inputs: tuple[str, ...]
    compute: Callable[[Any], Any]
    description: str
    needs_solution: bool = False


Definition: TypeAlias = float | Prior | Formula


def is_pattern(key: str) -> bool:
    """Test whether a config key contains a wildcard."""
    return not set(key).isdisjoint("*?[")


class ParameterSpace:
    """A config's `parameters`, `constraints` and `derived`.

    Models first declare the names that they read. `finalize` then validates the whole space.

    Attributes:
        constraints: Each inequality of `constraints`, with its config key.
        derived_names: The names that results report besides the free parameters.
    """

    def __init__(
        self,
        given: Mapping[str, float | Prior | str],
        constraints: Sequence[str] = (),
        derived: Mapping[str, str] | None = None,
    ) -> None:
        self._given = dict(given)
        self._derived = dict(derived or {})
        self._patterns = list(filter(is_pattern, given))
        self._matched_patterns: dict[str, str] = {}
        self._entries: dict[str, Definition | str] = dict(given)
        self._definitions: dict[str, Definition] = {}
        self._dependencies: dict[str, set[str]] = {}
        self._declared: dict[str, bool] = {}
        """Each declared name, and whether a pattern may match it."""
        self._required: dict[str, str] = {}
        self._owners: dict[str, str] = {}
        self._free_names: list[str] = []
        self.derived_names: list[str] = []
        self.constraints = [
            (key, inequality)
            for key, text in ((f"constraints.{i}", text) for i, text in enumerate(constraints))
            for inequality in parse_constraint(text, key)
        ]

    def declare(
        self, name: str, default: float | Prior | None = None, *, match_patterns: bool = True
    ) -> bool:
        """Record that a model reads `name`, and return whether it has a value.

        The config's exact name takes precedence, then its last matching pattern, then `default`.
        """
        if self._declared.setdefault(name, match_patterns):
            self._match_pattern(name)
        if default is not None:
            self._entries.setdefault(name, default)
        return name in self._entries

    def require(self, name: str, description: str, *, match_patterns: bool = True) -> None:
        """Record that a model reads `name`, which has no default."""
        if not self.declare(name, match_patterns=match_patterns):
            raise InputError(f"parameters must give {name}, {description}, as a number or a prior.")

    def require_value(self, name: str, key: str) -> None:
        """Record that the config's `key` reads `name`, which may be any name, derived or not."""
        self._required.setdefault(name, key)

    def claim(self, name: str, owner: str) -> None:
        """Record that `name` belongs to the model `owner`. A second owner is an error."""
        if (first := self._owners.setdefault(name, owner)) != owner:
            raise InputError(
                f"{owner} and {first} both have a parameter named {name}. Rename one with "
                "lj.parameter(default, name=...)."
            )

    def define(self, name: str, formula: Formula) -> None:
        """Add a computed value, which the config therefore cannot give."""
        if name in self._entries:
            raise InputError(f"{name} is derived, so parameters cannot give it.")
        self._entries[name] = formula

    def report(self, names: Iterable[str]) -> None:
        """Add `names` to `derived_names`, unless they are free."""
        self.derived_names += [
            name
            for name in names
            if name not in self.derived_names and not isinstance(self._entries.get(name), Prior)
        ]

    def is_in_expression(self, name: str) -> bool:
        """Test whether the text of an expression under `parameters` contains `name`."""
        texts = (entry for entry in self._given.values() if isinstance(entry, str))
        return any(name in re.findall(r"\w+", text) for text in texts)

    def is_given(self, name: str) -> bool:
        """Test whether the config gives `name`, exactly or by a pattern that has matched it."""
        return name in self._given or name in self._matched_patterns

    def is_declared(self, name: str) -> bool:
        """Test whether a model has declared `name`, with or without a value."""
        return name in self._declared

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def __getitem__(self, name: str) -> Definition:
        """Get a parameter's definition, which is a Python float if and only if it is fixed."""
        return self._resolve_name(name, ())

    @property
    def declared_names(self) -> list[str]:
        """The names that models have declared so far and that have a value."""
        return [name for name in self._declared if name in self._entries]

    @property
    def supported_names(self) -> list[str]:
        """The names that models have declared so far, with or without a value."""
        return list(self._declared)

    def get_free_inputs(self, *names: str) -> set[str]:
        """Get the free parameters on which any of `names` depends, including those themselves."""
        return {x for x in self._collect_dependencies(names) if isinstance(self[x], Prior)}

    def is_free(self, name: str) -> bool:
        """Test whether `name` has a value that depends on a free parameter."""
        return name in self._entries and bool(self.get_free_inputs(name))

    def needs_solution(self, *names: str) -> bool:
        """Test whether any of `names` depends on a solved model."""
        definitions = map(self.__getitem__, self._collect_dependencies(names))
        return any(isinstance(x, Formula) and x.needs_solution for x in definitions)

    def compute_quantile(self, name: str, sigmas: float) -> float:
        """Compute a parameter's prior quantile at `sigmas` standard deviations of a unit normal.

        For a function of several free parameters it is a conservative bound: each of them moves
        to its own quantile, in the direction that moves the result furthest.
        """
        inputs = sorted(self.get_free_inputs(name))
        priors = [prior for prior in map(self.__getitem__, inputs) if isinstance(prior, Prior)]
        if not priors or inputs == [name]:
            definition = self[name]
            assert not isinstance(definition, Formula)
            return (
                definition.compute_quantile(sigmas) if isinstance(definition, Prior) else definition
            )
        lower, median, upper = np.array(
            [[prior.compute_quantile(x) for prior in priors] for x in (-sigmas, 0, sigmas)]
        )

        def compute_extent(points: np.ndarray) -> np.ndarray:
            signed = math.copysign(1, sigmas) * ParameterValues(self, inputs, points.T)[name]
            return np.where(np.isnan(signed), -np.inf, signed)

        moved = [median + np.diag(end - median) for end in (lower, upper)]
        corner = np.where(compute_extent(moved[0]) > compute_extent(moved[1]), lower, upper)
        extents = compute_extent(np.vstack([median, corner, *moved]))
        return math.copysign(1, sigmas) * float(extents.max())

    def require_fixed(self, names: Iterable[str], reason: str) -> None:
        """Reject any of `names` that depends on a free parameter."""
        for name in names:
            if self.is_free(name):
                raise InputError(_format_free_message(name, self.get_free_inputs(name), reason))

    def require_constrained(self, names: Collection[str], reason: str) -> None:
        """Reject a free parameter that enters only through `names`, which have no effect.

        Its posterior would equal its prior.
        """
        others = [name for name in self.declared_names if name not in names]
        constrained = self.get_free_inputs(*others, *self._resolve_required_names())
        for name in names:
            if name in self and (unconstrained := self.get_free_inputs(name) - constrained):
                message = _format_free_message(name, unconstrained, reason)
                raise UnconstrainedParameterError(message, unconstrained)

    def finalize(self) -> dict[str, Prior]:
        """Validate the space once all names are declared.

        Returns:
            The priors of the free parameters: in the config's order, with the matches of a pattern
            at its position, followed by the defaults in the order of declaration.
        """
        for name, text in self._derived.items():
            if (name in self._entries or name in self._declared) and text.strip() != name:
                raise InputError(
                    f"derived.{name} is {text!r}, but {name} is already defined. Rename it, or "
                    f"write '{name}: {name}' to report the existing value."
                )
        for key, inequality in self.constraints:
            for name in inequality.margin.names:
                self._require_known_name(name, f"{key} is {inequality.text!r}")
        constrained = [name for _, one in self.constraints for name in one.margin.names]
        model_inputs = self._collect_dependencies(
            [*self.declared_names, *self._resolve_required_names()]
        )
        read = model_inputs | self._collect_dependencies([*constrained, *self._derived])
        for name, pattern in self._matched_patterns.items():
            if not self._declared.get(name):
                raise InputError(
                    f"{name} matches the pattern parameters.{pattern}, but it is not a parameter "
                    "of any tracer. Correct the name, or give it under parameters."
                )
        for key in self._given:
            if key not in read and key not in self._matched_patterns.values():
                raise self._make_unread_error(key)
        self.report(self._derived)
        for name in self.derived_names:
            self._resolve_name(name, ())
        positions = {key: index for index, key in enumerate(self._given)}
        positions |= {name: positions[key] for name, key in self._matched_patterns.items()}
        names = sorted(
            dict.fromkeys([*self._declared, *self._entries]),
            key=lambda name: positions.get(name, len(self._given)),
        )
        priors = {x: prior for x in names if x in read and isinstance(prior := self[x], Prior)}
        for name in priors:
            if name not in model_inputs:
                raise UnconstrainedParameterError(
                    f"parameters.{name} is free, but only constraints or derived read it, so no "
                    f"likelihood depends on it. {self._make_unknown_name_error(name)}",
                    [name],
                )
        self._free_names = list(priors)
        return priors

    def build_values(self, vector: Values) -> "ParameterValues":
        """Build the lookup of all values from a vector of the free parameters."""
        return ParameterValues(self, self._free_names, vector)

    def satisfies_constraints(self, values: "ParameterValues") -> Any:
        """Test all constraints. Without any, the result is the Python value True."""
        results = [inequality.is_satisfied(values) for _, inequality in self.constraints]
        return reduce(and_, results) if results else True

    def check_constraints(self, values: "ParameterValues") -> None:
        """Raise if concrete values violate a constraint."""
        for key, inequality in self.constraints:
            if is_concrete(is_satisfied := inequality.is_satisfied(values)) and not is_satisfied:
                listed = ", ".join(f"{x} = {values[x]:g}" for x in inequality.margin.names)
                raise InputError(f"{key}, {inequality.text!r}, is violated at {listed}.")

    def _match_pattern(self, name: str) -> None:
        if name in self._entries:
            return
        for pattern in reversed(self._patterns):
            if pattern not in self._declared and fnmatchcase(name, pattern):
                self._matched_patterns[name] = pattern
                self._entries[name] = self._given[pattern]
                return

    def _require_known_name(self, name: str, context: str) -> None:
        if name not in self._derived and self._declared.get(name, True):
            self._match_pattern(name)
        if name in self._entries or name in self._derived:
            return
        if name in self._declared:
            raise InputError(f"{context}, but {name} has no value. Give it under parameters.")
        known = [x for x in [*self._entries, *self._derived] if x not in self._patterns]
        raise InputError(f"{context}. {make_unknown_name_error('parameter', name, known)}")

    def _resolve_required_names(self) -> list[str]:
        for name, key in self._required.items():
            self._require_known_name(name, f"{key} reads {name!r}")
        return list(self._required)

    def _resolve_name(self, name: str, path: tuple[str, ...]) -> Definition:
        """Parse and cache the definition of `name`. `path` holds the names that depend on it."""
        if name in self._definitions:
            return self._definitions[name]
        entry = self._entries[name] if name in self._entries else self._derived[name]
        key = f"parameters.{self._matched_patterns.get(name, name)}"
        if isinstance(entry, str):
            entry = self._parse_formula(entry, key if name in self._entries else f"derived.{name}")
        dependencies = {name}
        if isinstance(entry, Formula):
            if name in path:
                cycle = " -> ".join([*path[path.index(name) :], name])
                raise InputError(f"{entry.description}, which depends on itself: {cycle}.")
            inputs = {x: self._resolve_name(x, (*path, name)) for x in entry.inputs}
            dependencies |= self._collect_dependencies(entry.inputs)
            if self.is_given(name) and self.needs_solution(*inputs):
                raise InputError(
                    f"{entry.description}, but that is derived from the solved cosmology. Such "
                    "values may appear only in constraints, derived and parameter_gaussian."
                )
            if not entry.needs_solution and all(isinstance(x, float) for x in inputs.values()):
                entry = _evaluate_fixed_formula(entry, inputs)
        self._dependencies[name] = dependencies
        self._definitions[name] = entry if isinstance(entry, Prior | Formula) else float(entry)
        return self._definitions[name]

    def _parse_formula(self, text: str, key: str) -> Formula:
        description = f"{key} is {text!r}"
        # A name may contain operators or spaces, so an exact name is not parsed.
        if text in self._entries:
            return Formula((text,), itemgetter(text), description)
        expression = parse_expression(text, key)
        for name in expression.names:
            self._require_known_name(
                name, f"{description}: neither a number, a prior, nor an expression of known names"
            )
        return Formula(expression.names, expression.evaluate, description)

    def _collect_dependencies(self, names: Iterable[str]) -> set[str]:
        """Collect `names` and all names that they depend on, directly or not."""
        dependencies = set()
        for name in names:
            self._resolve_name(name, ())
            dependencies |= self._dependencies[name]
        return dependencies

    def _make_unread_error(self, key: str) -> InputError:
        if key in self._patterns:
            return InputError(
                f"The pattern parameters.{key} sets no parameter: it matches no tracer's "
                "parameter, or exact names and later patterns override all of its matches."
            )
        error = self._make_unknown_name_error(key)
        return InputError(f"Nothing in this model reads parameters.{key}. {error}")

    def _make_unknown_name_error(self, key: str) -> InputError:
        formulas = [name for name, entry in self._entries.items() if isinstance(entry, Formula)]
        return make_unknown_name_error("parameter", key, [*self._declared, *formulas])


def _format_free_message(name: str, inputs: set[str], reason: str) -> str:
    route = "" if inputs == {name} else f" through {', '.join(sorted(inputs))}"
    return f"{name} is free{route}, but {reason}."


def _evaluate_fixed_formula(formula: Formula, inputs: Mapping[str, Any]) -> float:
    with np.errstate(all="ignore"):
        value = float(formula.compute({name: np.float64(x) for name, x in inputs.items()}))
    if not math.isfinite(value):
        listed = "".join(f", with {name} = {x:g}" for name, x in inputs.items())
        raise InputError(f"{formula.description}, which evaluates to {value}{listed}.")
    return value


class ParameterValues:
    """The value of every name in a `ParameterSpace`, given a vector of the free parameters.

    A fixed value is a Python float, so that models can omit the terms that it cancels. For lookups
    of names that need no solved model, `vector` may be a NumPy array of shape [parameter, draw].
    """

    def __init__(self, space: ParameterSpace, free_names: Sequence[str], vector: Values) -> None:
        self._space, self._vector = space, vector
        self._indices = {name: index for index, name in enumerate(free_names)}
        self._results: dict[Callable[[ParameterValues], Any], Any] = {}

    @property
    def vector(self) -> Values:
        """The values of the free parameters."""
        return self._vector

    def __getitem__(self, name: str) -> Any:
        definition = self._space[name]
        if isinstance(definition, Prior):
            return self._elements[self._indices[name]]
        if isinstance(definition, Formula):
            return self.compute_once(definition.compute)
        return definition

    def compute_once(self, function: Callable[["ParameterValues"], ResultT]) -> ResultT:
        """Return `function(self)`, which is cached so that it is traced once."""
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    @cached_property
    def _elements(self) -> Sequence[Any]:
        # The reverse pass of one split is one step, where that of each index fills a whole vector.
        return list(self._vector) if is_concrete(self._vector) else jnp.unstack(self._vector)

    def stack(self, names: Sequence[str]) -> Values:
        """Stack the values of `names`. Free and fixed ones take one gather, whatever the count."""
        definitions = [self._space[name] for name in names]
        xp = get_array_module(self._vector)
        if any(isinstance(definition, Formula) for definition in definitions):
            return xp.stack([self[name] for name in names])
        is_free = np.array([isinstance(definition, Prior) for definition in definitions])
        fixed = np.array([0.0 if isinstance(x, Prior) else x for x in definitions])
        if not is_free.any():
            return fixed
        indices = np.array([self._indices.get(name, 0) for name in names])
        return xp.where(is_free, self._vector[indices], fixed)
