"""From a config's parameters to each source's intrinsic-alignment model.

A parameter such as `A_IA` is looked up as `<tracer>_A_IA`, then `<prefix>A_IA`, then `A_IA`.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import ClassVar

from limberjax.data.measurements import TracerTable
from limberjax.likelihoods.two_point.tracer_config import TracerConfig
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.registry.binding import get_builder
from limberjax.registry.builder import ModelBuilder, ModelFactory, ParameterScope
from limberjax.registry.choice import get_model_name
from limberjax.tracers.evolution import NLA
from limberjax.tracers.perturbation_theory import TATT

# Each of these parameters has an effect only through the amplitude that it maps to.
_AMPLITUDES = {"alpha_IA": "A_IA", "b_TA": "A_IA", "alpha2_IA": "A2_IA"}


def bind_intrinsic_alignments(
    sources: Mapping[str, TracerTable], options: Mapping[str, TracerConfig], space: ParameterSpace
) -> dict[str, ModelFactory]:
    """Declare the intrinsic-alignment parameters of all `sources`, and bind each one's model."""
    choices = {tracer: options[tracer].alignment or "tatt" for tracer in sources}
    factories: dict[str, ModelFactory] = {}
    for tracer, choice in choices.items():
        if tracer in factories:
            continue
        owner = f"tracers.{tracer}.alignment ({get_model_name(choice)})"
        scopes = {
            name: ParameterScope(
                space, owner, tuple(dict.fromkeys([f"{name}_", table.prefix, ""])), table.prefix
            )
            for name, table in sources.items()
            if choices[name] == choice
        }
        bound = get_builder("alignment", choice).bind_all(list(scopes.values()))
        factories.update(zip(scopes, bound, strict=True))
    return factories


class TATTBuilder(ModelBuilder):
    """TATT with power laws in redshift, less the terms that are fixed at 0 in a whole data set.

    The sources of one data set all get TATT, NLA or no model, so that they stack in one batch.
    """

    names: ClassVar[tuple[str, ...]] = ("A_IA", "alpha_IA", "b_TA", "A2_IA", "alpha2_IA")

    def bind(self, scope: ParameterScope) -> ModelFactory:
        return self.bind_all([scope])[0]

    def bind_all(self, scopes: Sequence[ParameterScope]) -> list[ModelFactory]:
        space = scopes[0].space
        declared = [{name: scope.declare(name, 0.0) for name in self.names} for scope in scopes]
        _reject_parameters_without_effect(declared, space)
        nla_groups, tatt_groups = set(), set()
        for scope, full_names in zip(scopes, declared, strict=True):
            nonzero = {name for name, full_name in full_names.items() if space[full_name] != 0}
            if "A2_IA" in nonzero or {"A_IA", "b_TA"} <= nonzero:
                tatt_groups.add(scope.group)
            elif "A_IA" in nonzero:
                nla_groups.add(scope.group)
        build = dict.fromkeys(nla_groups, _build_nla) | dict.fromkeys(tatt_groups, _build_tatt)
        return [
            partial(build[scope.group], full_names) if scope.group in build else lambda values: None
            for scope, full_names in zip(scopes, declared, strict=True)
        ]


class NLABuilder(TATTBuilder):
    """The non-linear alignment model, without TATT's other parameters."""

    names: ClassVar[tuple[str, ...]] = ("A_IA", "alpha_IA")


def _reject_parameters_without_effect(
    declared: Sequence[Mapping[str, str]], space: ParameterSpace
) -> None:
    """Raise if a parameter is free, although its amplitude is 0 for every source that reads it."""
    amplitudes: dict[tuple[str, str], set[str]] = {}
    for full_names in declared:
        for name, amplitude in _AMPLITUDES.items():
            if name in full_names:
                readers = amplitudes.setdefault((full_names[name], amplitude), set())
                readers.add(full_names[amplitude])
    unread = [key for key, names in amplitudes.items() if all(space[name] == 0 for name in names)]
    if free := [amplitude for full_name, amplitude in unread if space.is_free(full_name)]:
        reason = f"has no effect while {free[0]} is fixed at 0 for each source that reads it"
        space.require_constrained([full_name for full_name, _ in unread], reason)


def _build_nla(names: Mapping[str, str], values: ParameterValues) -> NLA | TATT:
    return NLA(values[names["A_IA"]], values[names["alpha_IA"]])


def _build_tatt(names: Mapping[str, str], values: ParameterValues) -> NLA | TATT:
    return TATT.power_laws(
        values[names["A_IA"]],
        values[names["A2_IA"]],
        slope1=values[names["alpha_IA"]],
        slope2=values[names["alpha2_IA"]],
        b_TA=values[names["b_TA"]],
    )
