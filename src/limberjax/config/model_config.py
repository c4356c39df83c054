"""The schema of a config's `model` section."""

from typing import Annotated

from pydantic import Field

from limberjax.config.linear_models import PowerTableBuilder
from limberjax.cosmology import ACCURACY_RANGE
from limberjax.data.schema import StrictSchema
from limberjax.parameters.config_fields import Number
from limberjax.projection.spectra import ELL_MAX
from limberjax.registry.choice import (
    BaryonChoice,
    GrowthChoice,
    LinearChoice,
    NonlinearChoice,
    get_parameter_defaults,
    load_model_class,
)
from limberjax.registry.modules import ClassReference


class ModelConfig(StrictSchema):
    """The theory. Each model is a `ModelChoice`."""

    linear: LinearChoice | None = None
    """Required if a likelihood reads a spectrum."""
    nonlinear: NonlinearChoice = "halofit"
    baryons: BaryonChoice = "none"
    growth: GrowthChoice = "ode"
    limber_above: Annotated[Number, Field(ge=0, le=ELL_MAX)] | None = None
    """If absent, set-up measures what the data need."""
    fit_b_modes: bool = False
    """Whether the data's BB spectra are fitted. B-modes enter xi+ and xi- either way."""
    accuracy: float = Field(1.0, ge=ACCURACY_RANGE[0], le=ACCURACY_RANGE[1])
    geometry_only: bool = False
    """Whether background parameters may be free although a table of P(k, z) ignores them."""

    @property
    def has_power_table(self) -> bool:
        """Whether `linear` is a table of P(k, z)."""
        return issubclass(self._linear_class, PowerTableBuilder)

    @property
    def has_own_amplitude(self) -> bool:
        """Whether `linear` sets the amplitude of P(k), so that sigma8 has no default."""
        return getattr(self._linear_class, "own_amplitude", False)

    @property
    def has_user_spectrum(self) -> bool:
        """Whether `linear`, `nonlinear` or `baryons` is a `module:Class`."""
        choices = self.linear, self.nonlinear, self.baryons
        return any(isinstance(choice, ClassReference) for choice in choices)

    @property
    def _linear_class(self) -> type:
        return (self.linear and load_model_class("linear", self.linear)) or type(None)

    @property
    def parameter_defaults(self) -> dict[str, float]:
        """The defaults of the chosen models' parameter fields."""
        defaults: dict[str, float] = {}
        for kind in ("linear", "nonlinear", "baryons", "growth"):
            if (choice := getattr(self, kind)) is not None:
                defaults |= get_parameter_defaults(kind, choice)
        return defaults
