"""Scale cuts: LimberJack's `order:` file, and rules in a config."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pydantic

from limberjax.data.files import read_yaml
from limberjax.data.measurements import DataPoint, Measurements, Statistic
from limberjax.data.sacc_types import count_spin2_fields
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.numerics.quadrature import ARCMIN


def _validate_ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if not bounds[0] <= bounds[1]:
        raise ValueError("cuts must be [lowest, highest]")
    return bounds


_Bound = Annotated[float, pydantic.Field(allow_inf_nan=True)]
_Range = Annotated[tuple[_Bound, _Bound], pydantic.AfterValidator(_validate_ascending)]


class _Entry(StrictSchema):
    tracers: tuple[str, str]
    ell_cuts: _Range
    cls: Annotated[str, AnyCase] | None = None


class _CutsFile(StrictSchema):
    order: list[_Entry]


class CutRule(StrictSchema):
    """A cut on the points that match `tracers` (names or patterns) and `statistic`, or on all."""

    tracers: tuple[str, str] = ("*", "*")
    statistic: Annotated[Statistic, AnyCase] | None = None
    ell: _Range | None = None
    theta: _Range | None = None
    k_max: pydantic.PositiveFloat | None = None

    @pydantic.model_validator(mode="after")
    def _require_cut(self) -> Self:
        if not (self.ell or self.theta or self.k_max):
            raise ValueError("a cut needs ell, theta or k_max")
        return self


def match_tracer_names(pattern: str, names: Iterable[str]) -> list[str]:
    """Select the tracer named `pattern`, or else all that match it with * and ?."""
    names = list(names)
    matches = (
        [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
    )
    if not matches:
        raise make_unknown_name_error("tracer", pattern, names)
    return matches


def apply_cuts_file(measurements: Measurements, path: Path) -> Measurements:
    """Keep the listed spectra, in either order, where ell lies strictly between their cuts."""
    present = {frozenset(p.tracers): p for p in measurements.points if p.statistic.harmonic}
    ranges: dict[frozenset[str], tuple[float, float]] = {}
    for entry in read_yaml(path, "cuts file", _CutsFile).order:
        for name in entry.tracers:
            if name not in measurements.tracers:
                raise InputError(
                    f"In {path}: {make_unknown_name_error('tracer', name, measurements.tracers)}"
                )
        pair, label = frozenset(entry.tracers), " x ".join(entry.tracers)
        if pair not in present or (
            entry.cls and count_spin2_fields(entry.cls) != present[pair].spin2_count
        ):
            raise InputError(
                f"{path} lists {entry.cls or 'a spectrum'} of {label}, but the data have no such "
                "spectrum that we model."
            )
        if ranges.setdefault(pair, entry.ell_cuts) != entry.ell_cuts:
            raise InputError(f"{path} lists {label} twice, with different cuts.")
    kept = []
    for point in measurements.points:
        low, high = ranges.get(frozenset(point.tracers), (0, 0))
        kept.append(not point.statistic.harmonic or low < point.scale < high)
    return measurements.select_points(kept, f"cut by {path.name}")


def apply_rules(
    measurements: Measurements,
    rules: Sequence[CutRule],
    compute_distance: Callable[[tuple[str, str]], float],
) -> Measurements:
    """Keep the points that pass every rule that applies to them.

    `k_max`, in 1/Mpc, keeps ell + 1/2 (or 1 / theta) below k_max times `compute_distance(pair)`.
    """
    kept = np.ones(len(measurements.points), dtype=bool)
    for number, rule in enumerate(rules, start=1):
        first, second = (
            set(match_tracer_names(name, measurements.tracers)) for name in rule.tracers
        )
        results = {
            row: passes
            for row, point in enumerate(measurements.points)
            if rule.statistic in (None, point.statistic)
            and any(a in first and b in second for a, b in (point.tracers, point.tracers[::-1]))
            and (passes := _evaluate_rule(point, rule, compute_distance)) is not None
        }
        if not results:
            raise InputError(f"Cut {number} applies to no data point.")
        kept[list(results)] &= list(results.values())
    return measurements.select_points(kept, "cut by the config")


def _evaluate_rule(
    point: DataPoint, rule: CutRule, compute_distance: Callable[[tuple[str, str]], float]
) -> bool | None:
    """Check whether `point` passes `rule`; None if the rule has no cut for its statistic."""
    harmonic = point.statistic.harmonic
    bounds = rule.ell if harmonic else rule.theta
    if bounds is None and rule.k_max is None:
        return None
    if bounds and not bounds[0] < point.scale < bounds[1]:
        return False
    if rule.k_max is None:
        return True
    max_ell = rule.k_max * compute_distance(point.tracers)
    return point.scale + 0.5 < max_ell if harmonic else point.scale * ARCMIN * max_ell > 1
