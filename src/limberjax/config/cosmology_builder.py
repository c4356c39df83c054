"""From a config's model section to a `Cosmology` at given parameters."""

import jax

from limberjax.background.parameters import Parameters
from limberjax.background.solution import Background
from limberjax.config.cosmological_parameters import (
    COSMOLOGICAL_NAMES,
    declare_cosmological_parameters,
)
from limberjax.config.model_config import ModelConfig
from limberjax.cosmology import Cosmology
from limberjax.errors import InputError
from limberjax.parameters.space import ParameterSpace, ParameterValues
from limberjax.power.linear import LinearModel, LinearSpectrum
from limberjax.power.nonlinear import NonlinearModel
from limberjax.power.wavenumbers import WavenumberGrid
from limberjax.registry.binding import BoundModel, bind_model
from limberjax.registry.choice import get_model_name
from limberjax.validity import Limit


class _MissingLinearModel(LinearModel):
    """Stands in where a config has no `model.linear`, and raises if a spectrum is read."""

    def spectrum(
        self, params: Parameters, background: Background, grid: WavenumberGrid
    ) -> LinearSpectrum:
        raise InputError(
            "model.linear is required, because a likelihood or a derived parameter reads the power "
            "spectrum. Give it, for example as linear: emulator."
        )

    def has_scale_dependent_growth(self, params: Parameters) -> bool | jax.Array:
        return params.m_nu > 0


class CosmologyBuilder:
    """Declares the parameters of the cosmology and its models. Calling it builds a `Cosmology`.

    Attributes:
        stated_names: The arguments of `Cosmology` that the config gives.
        parameter_names: Those of the "linear", "nonlinear" (with baryons) and "growth" models.
    """

    def __init__(self, config: ModelConfig, space: ParameterSpace) -> None:
        if config.nonlinear == "none" and config.baryons != "none":
            raise InputError("model.baryons corrects a non-linear model, but nonlinear is none.")
        self._config = config
        for name in COSMOLOGICAL_NAMES:
            space.claim(name, "the cosmology")
        self.stated_names = declare_cosmological_parameters(
            space,
            has_own_amplitude=config.has_own_amplitude,
            has_growth_model=config.growth != "ode",
        )
        self._linear = BoundModel(lambda values: _MissingLinearModel(), [])
        if config.linear is not None:
            self._linear = bind_model("linear", config.linear, space, "model.linear")
        self._nonlinear = bind_model("nonlinear", config.nonlinear, space, "model.nonlinear")
        self._baryons = bind_model("baryons", config.baryons, space, "model.baryons")
        self._growth = bind_model("growth", config.growth, space, "model.growth")
        self.parameter_names = {
            "linear": self._linear.parameter_names,
            "nonlinear": self._nonlinear.parameter_names + self._baryons.parameter_names,
            "growth": self._growth.parameter_names,
        }

    def __call__(self, values: ParameterValues) -> Cosmology:
        return Cosmology(
            **{name: values[name] for name in self.stated_names},
            linear=self._linear(values),
            nonlinear=self._build_nonlinear_model(values),
            growth=self._growth(values),
            accuracy=self._config.accuracy,
        )

    def collect_wrapped_limits(self, cosmology: Cosmology) -> list[tuple[str, list[Limit]]]:
        """Collect the limits of `model.nonlinear` that `model.baryons` does not pass on."""
        outer = cosmology.nonlinear
        wrapped = getattr(outer, "nonlinear", None)
        if self._config.baryons == "none" or outer is None or wrapped is None:
            return []
        passed = {(limit.name, limit.low, limit.high) for limit in outer.limits(cosmology.params)}
        limits = wrapped.limits(cosmology.params)
        return [
            (type(wrapped).__name__, [x for x in limits if (x.name, x.low, x.high) not in passed])
        ]

    def _build_nonlinear_model(self, values: ParameterValues) -> NonlinearModel | None:
        model: NonlinearModel | None = self._nonlinear(values)
        if self._config.baryons == "none":
            return model
        assert model is not None
        if model.has_feedback:
            names = self._nonlinear.parameter_names or ["model.nonlinear"]
            raise InputError(
                f"{', '.join(names)} and model.baryons would both add feedback: choose one "
                f"(model.nonlinear is {get_model_name(self._config.nonlinear)})."
            )
        corrected: NonlinearModel = self._baryons(values, nonlinear=model)
        return corrected
