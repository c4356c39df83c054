"""The keys of a `data` entry that give two-point measurements."""

from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, NonNegativeInt, Tag

from limberjax.data.cuts import CutRule
from limberjax.data.measurements import Statistic
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.parameters.config_fields import BY_FORM, FilePath


def _check_edges(edges: list[float]) -> list[float]:
    if len(edges) < 2 or edges[0] < 0 or any(low >= high for low, high in pairwise(edges)):
        raise ValueError("bin edges must be at least two increasing numbers >= 0")
    return edges


_SwitchOrEdges = Annotated[
    Annotated[bool, Tag("<value>")]
    | Annotated[list[float], pydantic.AfterValidator(_check_edges), Tag("<list>")],
    BY_FORM,
]


class TwoPointEntry(StrictSchema):
    """One two-point data set."""

    sacc: FilePath | None = None
    twopoint: FilePath | None = None
    prefix: str = ""
    """A prefix of each tracer's name, which distinguishes data sets that use the same names."""
    cuts: (
        Annotated[
            Annotated[FilePath, Tag("<value>")] | Annotated[list[CutRule], Tag("<list>")],
            BY_FORM,
        ]
        | None
    ) = None
    drop: list[str] = Field(default_factory=list)
    simulations: int | None = None
    """The number of simulations from which the covariance was estimated."""
    covariance_correction: Annotated[Literal["percival", "hartlap"], AnyCase] | None = None
    """The correction for the noise of that estimate. With `simulations`, percival by default."""
    fitted_parameter_count: NonNegativeInt | None = None
    """The number of parameters in Percival's factor, in place of those that the config frees."""
    windows: Annotated[Literal["normalised", "as_stored"], AnyCase] | None = None
    """Whether stored window weights are divided by their sum."""
    bin_average: (
        Annotated[
            Annotated[bool, Tag("<value>")]
            | Annotated[dict[Annotated[Statistic, AnyCase], _SwitchOrEdges], Tag("<mapping>")],
            BY_FORM,
        ]
        | None
    ) = None
    """Whether the theory is averaged over bins; for one statistic, optionally the bin edges."""
    theta_unit: Annotated[Literal["arcsec", "arcmin", "deg", "rad"], AnyCase] | None = None
    """The unit of the file's angles, in place of any that it states."""
    kernel_names: dict[str, dict[str, str]] | None = None
    """For a 2pt file: by data extension and kernel, the name to use in place of the kernel's."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _set_default_correction(cls, given: Any) -> Any:
        """State the default, so that a stored config records which correction was applied."""
        if isinstance(given, dict) and given.get("simulations") is not None:
            return given | {
                "covariance_correction": given.get("covariance_correction") or "percival"
            }
        return given

    @pydantic.model_validator(mode="after")
    def _check_two_point_options(self) -> Self:
        if self.sacc and self.twopoint:
            raise ValueError("for two files, make data a list with one entry for each")
        options = self.model_dump(include=set(TwoPointEntry.model_fields), exclude_defaults=True)
        if options and not (self.sacc or self.twopoint):
            raise ValueError(f"sacc or twopoint is required with {', '.join(options)}")
        if self.kernel_names and not self.twopoint:
            raise ValueError("kernel_names applies only to a twopoint file")
        if self.covariance_correction and self.simulations is None:
            raise ValueError("covariance_correction needs simulations")
        if self.fitted_parameter_count is not None and self.covariance_correction != "percival":
            raise ValueError(
                "fitted_parameter_count needs simulations, and covariance_correction: percival"
            )
        return self
