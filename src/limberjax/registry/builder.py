"""How a model declares its parameters, and the base class of a model's options."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from limberjax.errors import InputError
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace

ModelFactory: TypeAlias = Callable[..., Any]
"""A function of `ParameterValues`, and of its kind's supplied arguments, that builds a model."""


def has_index_suffix(name: str) -> bool:
    """Test whether `name` ends in an index, as a_1 does, so that a pattern may match it."""
    return name.rpartition("_")[2].isdigit()


@dataclass(frozen=True)
class ParameterScope:
    """The view that one model has of a `ParameterSpace`.

    Attributes:
        space: The parameters of the config.
        owner: The model, for messages. Two owners cannot claim one name.
        prefixes: What may precede a parameter's name, most specific first.
        group: Scopes with equal values get models of one structure, so that their tracers stack.
        parameter_names: The full names that were declared and have a value.
    """

    space: ParameterSpace
    owner: str
    prefixes: tuple[str, ...] = ("",)
    group: str = ""
    parameter_names: list[str] = field(default_factory=list)

    def declare_optional(self, name: str) -> str | None:
        """Declare a parameter, and return its most specific full name that has a value, if any."""
        own_name, *shared_names = (prefix + name for prefix in self.prefixes)
        # A pattern such as "*_b" is for tracers and nodes, and must not reach eta_b.
        is_indexed = own_name != name or has_index_suffix(name)
        full_name: str | None = own_name
        if not self.space.declare(own_name, match_patterns=is_indexed):
            has_value = partial(self.space.declare, match_patterns=False)
            full_name = next(filter(has_value, shared_names), None)
        self.space.claim(full_name or own_name, self.owner)
        if full_name is not None:
            self.parameter_names.append(full_name)
        return full_name

    def declare(self, name: str, default: float | Prior | None = None) -> str:
        """Declare a parameter and return its full name. It is required if `default` is None."""
        if full_name := self.declare_optional(name):
            return full_name
        if default is None:
            candidates = " or ".join(prefix + name for prefix in self.prefixes)
            raise InputError(
                f"parameters must give {candidates}, which has no default in {self.owner}, as a "
                "number or a prior."
            )
        full_name = self.prefixes[0] + name
        self.space.declare(full_name, default)
        self.parameter_names.append(full_name)
        return full_name


class ModelBuilder(ABC):
    """The options of a built-in model: mix this into the pydantic model of `{name: options}`.

    A model that has only parameters needs no builder.
    """

    @abstractmethod
    def bind(self, scope: ParameterScope) -> ModelFactory:
        """Read any files, declare the parameters, and return the function that builds the model."""

    def bind_all(self, scopes: Sequence[ParameterScope]) -> list[ModelFactory]:
        """Bind the model for several tracers. Override it to choose one structure for a group."""
        return [self.bind(scope) for scope in scopes]
