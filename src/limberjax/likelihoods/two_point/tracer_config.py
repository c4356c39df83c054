"""The schema of a config's `tracers` section."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, NonNegativeInt, PositiveFloat, Tag

from limberjax.data.measurements import TracerKind
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.parameters.config_fields import BY_FORM, Choice, FilePath
from limberjax.parameters.priors import Prior
from limberjax.registry.choice import AlignmentChoice, BiasChoice
from limberjax.registry.entries import REGISTRY


class TableConfig(StrictSchema):
    """A text file's z and one column, by number from 1 or by name; or an npz's z and one array."""

    file: FilePath
    column: int | str | None = None


class GaussianConfig(StrictSchema):
    """A normal n(z)."""

    mean: float
    width: PositiveFloat


class SmailConfig(StrictSchema):
    """(z / z0)^alpha exp(-(z / z0)^beta), up to `z_max`."""

    z0: PositiveFloat
    alpha: PositiveFloat = 2.0
    beta: PositiveFloat = 1.5
    z_max: PositiveFloat = 4.0


class NzConfig(Choice):
    """An n(z) in place of the data file's."""

    table: TableConfig | None = None
    histogram: TableConfig | None = None
    gaussian: GaussianConfig | None = None
    smail: SmailConfig | None = None


class TwoPointNzConfig(StrictSchema):
    """An n(z) in a 2pt file. The defaults are the data file, its only n(z) and the tracer's bin."""

    file: FilePath | None = None
    extension: str | None = None
    bin: NonNegativeInt | None = None


class SaccNzConfig(StrictSchema):
    """An n(z) in a SACC file. The defaults are the data file, and the tracer's name in it."""

    file: FilePath | None = None
    tracer: str | None = None


class TracerNzConfig(NzConfig):
    """A tracer's n(z), which may also come from a 2pt or SACC file."""

    twopoint: TwoPointNzConfig | None = None
    sacc: SaccNzConfig | None = None


class PhotoZConfig(StrictSchema):
    """The part of an n(z) that falls in one photometric bin."""

    edges: tuple[float, float]
    scatter: PositiveFloat
    offset: float = 0.0


class KernelConfig(TableConfig):
    """A table of a radial kernel in 1/Mpc."""

    kind: Annotated[str, AnyCase] = "density"


def _select_bias_form(given: Any) -> str:
    is_table = isinstance(given, dict) and given.keys().isdisjoint(REGISTRY["bias"])
    return "<table>" if is_table or isinstance(given, TableConfig) else "<model>"


_BiasModelOrTable = Annotated[
    Annotated[BiasChoice, Tag("<model>")] | Annotated[TableConfig, Tag("<table>")],
    Discriminator(_select_bias_form),
]


class TracerConfig(StrictSchema):
    """How one tracer, or all that match a pattern, are modelled."""

    kind: Annotated[TracerKind, AnyCase] | None = None
    nz: TracerNzConfig | None = None
    photo_z: PhotoZConfig | None = None
    free_nz: Prior | None = None
    bias: _BiasModelOrTable | None = None
    alignment: AlignmentChoice | None = None
    """The intrinsic-alignment model; by default tatt, less the terms that are fixed at 0."""
    coevolution: bool | None = None
    """Whether bs and b3nl follow from the linear bias."""
    point_mass: float | None = Field(default=None, gt=0, le=1e5)
    """The prior's standard deviation, in 1e13 solar masses, of a mass to marginalise in gamma_t."""
    rsd: bool | None = None
    z_source: PositiveFloat | None = None
    z_max: PositiveFloat | None = None
    kernel: KernelConfig | None = None
    beam: (
        Annotated[
            Annotated[bool, Tag("<value>")] | Annotated[TableConfig, Tag("<mapping>")],
            BY_FORM,
        ]
        | None
    ) = None
