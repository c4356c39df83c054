"""The linear models that a config names together with a file."""

from typing import ClassVar

import numpy as np
import pydantic

from limberjax.data.files import wrap_read_errors
from limberjax.parameters.config_fields import FilePath
from limberjax.power.emulator import Emulator
from limberjax.power.tabulated import TabulatedPower
from limberjax.registry.builder import ModelBuilder, ModelFactory, ParameterScope


class EmulatorBuilder(pydantic.RootModel[FilePath], ModelBuilder):
    """`emulator` for the shipped weights, or `{emulator: FILE}`."""

    root: FilePath = pydantic.Field(default_factory=lambda: None)  # type: ignore[assignment]

    def bind(self, scope: ParameterScope) -> ModelFactory:
        model = Emulator(self.root)
        return lambda values: model


class PowerTableBuilder(pydantic.RootModel[FilePath], ModelBuilder):
    """`{table: FILE}`: an npz file with the arrays k, z, power and optionally cold."""

    own_amplitude: ClassVar[bool] = TabulatedPower.own_amplitude
    extend_growth: ClassVar[bool] = False

    def bind(self, scope: ParameterScope) -> ModelFactory:
        with wrap_read_errors(self.root, "table of P(k, z)"), np.load(self.root) as arrays:
            columns = arrays["k"], arrays["z"], arrays["power"], arrays.get("cold")
        model = TabulatedPower(*columns, extend_growth=self.extend_growth)
        return lambda values: model


class ExtendedPowerTableBuilder(PowerTableBuilder):
    """`{extended_table: FILE}`: the same, continued in redshift by the growth factor."""

    extend_growth: ClassVar[bool] = True
