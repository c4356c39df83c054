"""The growth history: posterior bands of D(z), S8(z) and f sigma8(z)."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from limberjax.analysis import Analysis
from limberjax.cosmology import Cosmology
from limberjax.data.fsigma8 import GrowthRates
from limberjax.inference.result import Result
from limberjax.power.tabulated import TabulatedPower
from limberjax.report.style import COLOURS, save_figure

_REDSHIFTS = np.linspace(0, 2.5, 101)
_MAX_DRAWS = 4000
_QUANTITIES = {"D": "$D(z)$", "S8": "$S_8(z)$", "fsigma8": r"$f\sigma_8(z)$"}


class GrowthBands(NamedTuple):
    """Posterior means and standard deviations, as [quantity, z] for D, S8 and f sigma8."""

    z: np.ndarray
    mean: np.ndarray
    sd: np.ndarray

    def write_table(self, path: Path) -> None:
        """Write the bands as a text table."""
        header = "z " + " ".join(f"{name} {name}_sd" for name in _QUANTITIES)
        columns = np.stack([self.mean, self.sd], axis=1).reshape(-1, len(self.z))
        np.savetxt(path, np.vstack([self.z, columns]).T, fmt="%.6g", header=header)


def compute_growth_bands(
    analysis: Analysis, result: Result, z: np.ndarray = _REDSHIFTS
) -> GrowthBands:
    """Compute D(z), S8(z) = sigma8(z) sqrt(Omega_m / 0.3) and f sigma8(z) over the posterior.

    The bands end where a table of P(k, z) does.
    """
    linear = analysis.cosmology(analysis.centre).linear
    if isinstance(linear, TabulatedPower) and not linear.extend_growth:
        z = z[z <= linear.z[-1]]
    vectors = np.column_stack([result.samples[name].ravel() for name in result.parameter_names])
    vectors = vectors[:: 1 + len(vectors) // _MAX_DRAWS]
    curves = np.asarray(
        jax.lax.map(lambda v: _compute_growth_curves(analysis.cosmology_of_vector(v), z), vectors)
    )
    return GrowthBands(z, curves.mean(axis=0), curves.std(axis=0))


def plot_growth(runs: Mapping[str, GrowthBands], rates: GrowthRates | None, path: Path) -> None:
    """Plot each run's one-sigma bands over Planck 2018's curves and the f sigma8 measurements."""
    figure = Figure(figsize=(5.5, 7.5), layout="constrained")
    panels = figure.subplots(len(_QUANTITIES), sharex=True)
    # Without its 0.06 eV of neutrinos, the reference needs no linear spectrum to be compiled.
    planck = np.asarray(
        jax.jit(lambda: _compute_growth_curves(Cosmology.planck18(m_nu=0), _REDSHIFTS))()
    )
    for row, (axes, label) in enumerate(zip(panels, _QUANTITIES.values(), strict=True)):
        for index, (name, (z, mean, sd)) in enumerate(runs.items()):
            colour = COLOURS[index % len(COLOURS)]
            axes.plot(z, mean[row], color=colour, label=name.replace("$", r"\$"))
            axes.fill_between(
                z, *(mean + [[[-1]], [[1]]] * sd)[:, row], color=colour, alpha=0.3, lw=0
            )
        axes.plot(_REDSHIFTS, planck[row], "k--", linewidth=1, label="Planck 2018")
        axes.set(ylabel=label, xlim=_REDSHIFTS[[0, -1]])
    if rates is not None:
        errors = np.sqrt(np.diag(rates.covariance))
        panels[-1].errorbar(rates.z, rates.values, errors, fmt="ko", markersize=3, linewidth=0.8)
    panels[0].legend(frameon=False)
    panels[-1].set_xlabel("$z$")
    save_figure(figure, path)


def _compute_growth_curves(cosmology: Cosmology, z: np.ndarray) -> jax.Array:
    solved = cosmology.solve("sigma8")
    S8 = solved.params.compute_S8(solved.sigma8(z))
    return jnp.stack([solved.growth_factor(z), S8, solved.fsigma8(z)])
