"""From a tracer's entries in the data file and the config to a tracer at given parameters."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeAlias

import numpy as np

from limberjax.data.cuts import match_tracer_names
from limberjax.data.measurements import TracerKind, TracerTable
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.distributions import (
    build_fixed_distribution,
    get_nz_samples,
    read_two_columns,
)
from limberjax.likelihoods.two_point.galaxy_bias import add_one_loop_terms, bind_linear_bias
from limberjax.likelihoods.two_point.intrinsic_alignment import bind_intrinsic_alignments
from limberjax.likelihoods.two_point.stored_nz import require_nz
from limberjax.likelihoods.two_point.tracer_config import TableConfig, TracerConfig
from limberjax.numerics.piecewise import validate_knots, validate_samples
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.projection.redshift_grid import PhotoZRange
from limberjax.registry.builder import ModelFactory, ParameterScope
from limberjax.tracers import probes
from limberjax.tracers.distribution import RedshiftDistribution
from limberjax.tracers.evolution import Evolution
from limberjax.validity import Limit, check_limits

OwnedLimits: TypeAlias = list[tuple[str, list[Limit]]]

_NZ_OPTIONS = {"nz", "photo_z", "free_nz"}
_OPTIONS = {
    TracerKind.DENSITY: _NZ_OPTIONS | {"bias", "coevolution", "point_mass", "rsd"},
    TracerKind.SHEAR: _NZ_OPTIONS | {"alignment"},
    TracerKind.CMB_LENSING: {"z_source"},
    TracerKind.SOURCE_PLANE: {"z_source"},
    TracerKind.ISW: {"z_max"},
    TracerKind.KERNEL: {"kernel"},
}
# In standard deviations of the photo-z priors: the range over which features of n(z) are resolved,
# the range that must be below the highest redshift, and the range that the redshift grid covers.
_RESOLVED_SIGMAS, _COVERED_SIGMAS, _MAX_SIGMAS = 2.0, 5.0, 12.0


class TracerModel(NamedTuple):
    """A tracer as a function of the parameters, and the range of its photo-z parameters."""

    build_tracer: Callable[[ParameterValues], probes.Tracer]
    photo_z_range: PhotoZRange = PhotoZRange()
    beam: np.ndarray | None = None
    point_mass: str | float | None = None
    """The name of its parameter, or the width of the prior over which it is marginalised."""
    compute_limits: Callable[[ParameterValues], OwnedLimits] = lambda values: []
    """The ranges of its photo-z, bias and intrinsic-alignment parameters, by owner."""


def merge_tracer_configs(
    names: Sequence[str], configs: Mapping[str, TracerConfig]
) -> dict[str, TracerConfig]:
    """Merge each tracer's options. A config's key is a name or a pattern; later keys override."""
    merged = dict.fromkeys(names, TracerConfig())
    for key, config in configs.items():
        changes = {option: value for option, value in config if value is not None}
        for name in match_tracer_names(key, names):
            merged[name] = merged[name].model_copy(update=changes)
    return merged


def build_tracer_models(
    tables: Mapping[str, TracerTable], options: Mapping[str, TracerConfig], space: ParameterSpace
) -> dict[str, TracerModel]:
    """Declare the parameters of every tracer, and build its model."""
    kinds = {}
    for name, table in tables.items():
        with _name_tracer_in_errors(name):
            kinds[name] = _validate_kind(name, table, options[name])
    sources = {name: table for name, table in tables.items() if kinds[name] is TracerKind.SHEAR}
    alignments = bind_intrinsic_alignments(sources, options, space)
    models = {}
    for name, table in tables.items():
        config, scope = options[name], ParameterScope(space, f"the tracer {name}", (f"{name}_",))
        with _name_tracer_in_errors(name):
            if kinds[name] is TracerKind.DENSITY:
                model = _build_lens_model(name, table, config, scope)
            elif kinds[name] is TracerKind.SHEAR:
                model = _build_source_model(table, config, scope, alignments[name])
            else:
                model = _build_model_without_nz(kinds[name], config, scope)
            models[name] = model._replace(beam=_load_beam(name, table, config))
    return models


@contextmanager
def _name_tracer_in_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Tracer {name!r}: {error}") from None


def _validate_kind(name: str, table: TracerTable, config: TracerConfig) -> TracerKind:
    """Get the tracer's kind, and reject the options that do not apply to it."""
    kind = config.kind or table.kind
    if kind is None:
        raise InputError(f"the data file does not say what it is. Set tracers.{name}.kind.")
    for option, value in config:
        if value is not None and option not in _OPTIONS[kind] | {"kind", "beam"}:
            raise InputError(f"{option} does not apply to a tracer of kind {kind}.")
    return kind


def _build_model_without_nz(
    kind: TracerKind, config: TracerConfig, scope: ParameterScope
) -> TracerModel:
    if kind is TracerKind.SOURCE_PLANE:
        if (z_source := config.z_source) is None:
            raise InputError("a source plane needs z_source.")
        m = scope.declare("m", 0.0)
        return TracerModel(lambda values: probes.SourcePlane(z_source, values[m]))
    fixed: probes.Tracer
    if kind is TracerKind.KERNEL:
        if config.kernel is None:
            raise InputError("a tracer of kind kernel needs kernel: {file: ...}.")
        fixed = probes.KernelTracer(
            *read_two_columns(config.kernel, "kernel table"), config.kernel.kind
        )
    elif kind is TracerKind.ISW:
        fixed = probes.ISW(**config.model_dump(include={"z_max"}, exclude_none=True))
    else:
        fixed = probes.CMBLensing(**config.model_dump(include={"z_source"}, exclude_none=True))
    return TracerModel(lambda values: fixed)


def _build_lens_model(
    name: str, table: TracerTable, config: TracerConfig, scope: ParameterScope
) -> TracerModel:
    nz = _NzModel(table, config, scope)
    linear_bias = bind_linear_bias(name, config, scope.space)
    bias = add_one_loop_terms(linear_bias, config, scope)
    slope = scope.declare_optional("s")
    point_mass = scope.declare_optional("point_mass")
    if point_mass and config.point_mass:
        raise InputError(f"point_mass marginalises what {point_mass} sets: give only one.")
    return TracerModel(
        lambda values: probes.NumberCounts(
            nz.build_distribution(values),
            bias=bias(values),
            rsd=bool(config.rsd),
            magnification=values[slope] if slope else None,
        ),
        nz.photo_z_range,
        point_mass=point_mass or config.point_mass,
        compute_limits=lambda values: _collect_limits(nz, linear_bias, scope.owner, values),
    )


def _build_source_model(
    table: TracerTable, config: TracerConfig, scope: ParameterScope, alignment: ModelFactory
) -> TracerModel:
    nz = _NzModel(table, config, scope)
    m = scope.declare("m", 0.0)
    return TracerModel(
        lambda values: probes.WeakLensing(
            nz.build_distribution(values), m=values[m], alignment=alignment(values)
        ),
        nz.photo_z_range,
        compute_limits=lambda values: _collect_limits(nz, alignment, scope.owner, values),
    )


def _collect_limits(
    nz: "_NzModel", factory: ModelFactory, owner: str, values: ParameterValues
) -> OwnedLimits:
    limits = [(owner, nz.build_limits(values))]
    if isinstance(model := factory(values), Evolution):
        limits.append((f"{type(model).__name__} of {owner}", model.limits()))
    return limits


class _NzModel:
    """A galaxy sample's n(z) as a function of its free samples and photo-z shift and stretch."""

    def __init__(self, table: TracerTable, config: TracerConfig, scope: ParameterScope) -> None:
        require_nz(table, config)
        self._fixed = build_fixed_distribution(table, config)
        self._factor_names: list[str] = []
        if config.free_nz is not None:
            self._z, self._nz = get_nz_samples(table, config)
            rows = np.flatnonzero(self._nz)
            self._factor_names = [scope.declare(f"nz_{row}", config.free_nz) for row in rows]
            # A row that is zero stays zero, whichever factor it takes.
            indices = np.searchsorted(rows, np.arange(len(self._z)))
            self._factor_indices = np.minimum(indices, len(rows) - 1)
        self._dz, self._stretch = scope.declare("dz", 0.0), scope.declare("stretch", 1.0)
        quantile = scope.space.compute_quantile
        # The redshift grid must cover the priors. Their other limits are boundaries.
        limits = self._fixed.build_limits(
            *(quantile(name, _COVERED_SIGMAS) for name in (self._dz, self._stretch))
        )
        hint = f"Narrow the prior of {self._dz} or {self._stretch}."
        check_limits([x._replace(low=-np.inf, hint=hint) for x in limits], "the redshift grid")
        self.photo_z_range = PhotoZRange(
            (quantile(self._dz, -_RESOLVED_SIGMAS), quantile(self._dz, _RESOLVED_SIGMAS)),
            quantile(self._dz, _MAX_SIGMAS),
            quantile(self._stretch, _MAX_SIGMAS),
        )

    def build_distribution(self, values: ParameterValues) -> RedshiftDistribution:
        distribution = self._fixed
        if self._factor_names:
            factors = values.stack(self._factor_names)[self._factor_indices]
            distribution = RedshiftDistribution.from_table(
                self._z, self._nz * factors, reference=self._nz
            )
        return distribution.distorted(values[self._dz], values[self._stretch])

    def build_limits(self, values: ParameterValues) -> list[Limit]:
        return self._fixed.build_limits(values[self._dz], values[self._stretch])


def _load_beam(name: str, table: TracerTable, config: TracerConfig) -> np.ndarray | None:
    if isinstance(config.beam, TableConfig):
        ell, transfer = read_two_columns(config.beam, "beam table")
        ell = validate_knots("The beam's ell", ell)
        return np.array([ell, validate_samples("The beam", transfer, len(ell))])
    if config.beam and table.beam is None:
        raise InputError("beam is true, but the data file stores none for it.")
    if config.beam is None and table.beam is not None and not np.allclose(table.beam[1], 1):
        ell, transfer = table.beam[:, np.abs(table.beam[1] - 1).argmax()]
        raise InputError(
            f"the data file stores a beam, which is {transfer:.3g} at ell = {ell:g}. Set "
            f"tracers.{name}.beam to true to multiply the theory by it, or to false if the data "
            "are deconvolved or the windows include it."
        )
    return table.beam if config.beam else None
