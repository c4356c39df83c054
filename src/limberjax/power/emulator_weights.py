"""An emulator's parameter ranges and weights, and their file format."""

from dataclasses import astuple, dataclass, fields
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias
from zipfile import BadZipFile

import numpy as np

from limberjax.background.expansion import compute_Omega_c
from limberjax.background.parameters import Parameters
from limberjax.errors import InputError
from limberjax.numerics.arrays import Scalar
from limberjax.validity import Limit

FORMAT_VERSION = 1
"""Raise it whenever the nodes, the inputs or the reference spectrum change."""

SHIPPED_WEIGHTS = Path(__file__).with_suffix(".npz")

# Keeps a combination of parameters that is on a bound in range, despite rounded inputs.
_COMBINATION_TOLERANCE = 5e-7

Interval: TypeAlias = tuple[float, float]


@dataclass(frozen=True)
class EmulatorRanges:
    """The (low, high) ranges in which an emulator is valid. The defaults are the shipped ones.

    `omega_b` and `omega_c` are Omega_b h^2 and Omega_c h^2, `w_early` is w0 + wa, and
    `baryon_fraction` is Omega_b / Omega_m. The other names are `Cosmology`'s.
    """

    omega_b: Interval = (0.008, 0.055)
    omega_c: Interval = (0.03, 0.5)
    h: Interval = (0.55, 0.91)
    m_nu: Interval = (0.0, 0.6)
    w0: Interval = (-2.0, -0.4)
    wa: Interval = (-2.0, 1.0)
    Omega_k: Interval = (-0.1, 0.1)
    N_eff: Interval = (3.0, 3.1)
    T_cmb: Interval = (2.7, 2.75)
    Omega_m: Interval = (0.1, 0.7)
    baryon_fraction: Interval = (0.0, 0.35)
    w_early: Interval = (-4.0, -0.2)

    def __post_init__(self) -> None:
        for field in fields(self):
            interval = getattr(self, field.name)
            try:
                low, high = (float(end) for end in interval)
            except (TypeError, ValueError):
                low = high = np.nan
            if not -np.inf < low <= high < np.inf:
                raise InputError(
                    f"The range of {field.name} must be (low, high), not {interval!r}."
                )
            object.__setattr__(self, field.name, (low, high))

    def limits(self, params: Parameters) -> list[Limit]:
        """List the ranges, each with its value at `params`."""
        hint = "Use the CAMB model there, or train an emulator on a wider range."

        def build_combination_limit(name: str, value: Scalar, interval: Interval) -> Limit:
            return Limit(name, value, *interval, hint, tolerance=_COMBINATION_TOLERANCE)

        omega_b, omega_c = params.Omega_b * params.h**2, compute_Omega_c(params) * params.h**2
        return [
            build_combination_limit("Omega_b h^2", omega_b, self.omega_b),
            build_combination_limit("Omega_c h^2", omega_c, self.omega_c),
            *(
                Limit(name, getattr(params, name), *getattr(self, name))._replace(hint=hint)
                for name in ("h", "m_nu", "w0", "wa", "Omega_k", "N_eff", "T_cmb", "Omega_m")
            ),
            build_combination_limit(
                "Omega_b / Omega_m", params.Omega_b / params.Omega_m, self.baryon_fraction
            ),
            build_combination_limit("w0 + wa", params.w0 + params.wa, self.w_early),
        ]


class EmulatorWeights(NamedTuple):
    """The output of training."""

    ranges: EmulatorRanges
    acoustic: np.ndarray
    """From the acoustic terms to ln(sound horizon / Mpc), then the BAO at their nodes."""
    layers: tuple[np.ndarray, ...]
    """The network's matrices, each with its biases as the last row."""

    def save(self, path: Path) -> None:
        """Write plain arrays to an .npz file."""
        with path.open("wb") as file:
            np.savez_compressed(
                file,
                allow_pickle=False,
                format_version=FORMAT_VERSION,
                ranges=astuple(self.ranges),
                acoustic=self.acoustic,
                **{f"layer_{depth}": layer for depth, layer in enumerate(self.layers)},
            )


@lru_cache(maxsize=8)
def load_weights(path: Path, modified: int) -> EmulatorWeights:
    """Read a weights file once for each time at which it was `modified`."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = {name: file[name].astype(float) for name in file.files}
        version = int(arrays["format_version"])
        if version == FORMAT_VERSION:
            depth = sum(name.startswith("layer_") for name in arrays)
            layers = tuple(arrays[f"layer_{index}"] for index in range(max(depth, 1)))
            return EmulatorWeights(EmulatorRanges(*arrays["ranges"]), arrays["acoustic"], layers)
    except (OSError, EOFError, ValueError, TypeError, KeyError, BadZipFile) as error:
        raise InputError(f"{path} is not a file of emulator weights: {error}") from error
    raise InputError(
        f"{path} has format version {version}, and this limberjax reads {FORMAT_VERSION}. "
        "Train the emulator again."
    )
