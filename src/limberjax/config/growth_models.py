"""The growth models of free shape in a config: their options, parameters and default priors."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field, PositiveFloat

from limberjax.background.free_growth import GaussianProcessGrowth, SplineGrowth
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.errors import InputError
from limberjax.parameters.config_fields import NumberOrPrior
from limberjax.parameters.priors import Prior
from limberjax.parameters.space import ParameterSpace
from limberjax.registry.builder import ModelBuilder, ModelFactory, ParameterScope


class GaussianProcessBuilder(StrictSchema, ModelBuilder):
    """Growth as a Gaussian process around Planck's."""

    mean: Annotated[Literal["planck18"], AnyCase] = "planck18"
    nodes: int = Field(101, ge=2, le=1000)
    z_max: PositiveFloat = 3.0
    amplitude: NumberOrPrior = 0.2
    length: NumberOrPrior = 0.3
    bounds: tuple[float, float] | None = None

    def bind(self, scope: ParameterScope) -> ModelFactory:
        space = scope.space
        for key in ("amplitude", "length"):
            if scope.declare_optional(f"growth_{key}"):
                raise InputError(
                    f"Give growth_{key} as {key} under gaussian_process, not under parameters."
                )
        amplitude = scope.declare("growth_amplitude", self.amplitude)
        length = scope.declare("growth_length", self.length)
        try:
            unit_normal = Prior(normal=(0, 1), bounds=self.bounds)
        except ValueError:
            raise InputError(
                f"model.growth.gaussian_process.bounds = {self.bounds} are impossible for a unit "
                "normal."
            ) from None
        nodes = [scope.declare(f"growth_v_{node}", unit_normal) for node in range(self.nodes)]
        # The Cholesky factor is triangular, so the first node alone sets D(0).
        if space.is_free(nodes[0]) and space[amplitude] != 0:
            _require_fixed_amplitude(space, "D(0), with growth_v_0: 0")
        return lambda values: GaussianProcessGrowth(
            values.stack(nodes), values[amplitude], values[length], self.z_max
        )


class SplineBuilder(StrictSchema, ModelBuilder):
    """Growth as a spline through free ratios to Planck's at the redshifts `z`."""

    z: list[float]
    prior: Prior = Prior(uniform=(0.2, 2.0))

    def bind(self, scope: ParameterScope) -> ModelFactory:
        ratios = [scope.declare(f"growth_ratio_{node}", self.prior) for node in range(len(self.z))]
        if all(map(scope.space.is_free, ratios)):
            _require_fixed_amplitude(scope.space, "one node, as with growth_ratio_0: 1")
        return lambda values: SplineGrowth(np.array(self.z), values.stack(ratios))


def _require_fixed_amplitude(space: ParameterSpace, alternative: str) -> None:
    space.require_fixed(
        ("sigma8", "A_s"),
        "model.growth frees the amplitude of D(z), and the data read only their product. Fix it "
        f"(the derived sigma8_today is that product), or fix {alternative}",
    )
