"""A finished run's draws and their diagnostics."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import xarray
from arviz_stats.base import array_stats
from scipy.special import ndtr

from limberjax.inference.labels import format_tex_label
from limberjax.inference.summaries import (
    GoodnessOfFit,
    ReachedBound,
    compute_goodness_of_fit,
    find_reached_bounds,
    infer_power_law_bounds,
)

if TYPE_CHECKING:
    import getdist

    from limberjax.inference.target import UnitNormalPrior

R_HAT_LIMIT = 1.01
DIVERGENCE_LIMIT = 1e-3
"""The fraction of transitions that may diverge."""
TOTAL_LOG_LIKELIHOOD = "total_log_likelihood"
"""The name of `log_likelihood` in NetCDF. ArviZ takes that name itself for pointwise values."""

_MAX_NAMES_IN_REPR = 8


class Statistics(NamedTuple):
    """One parameter's summary, with the diagnostics of Vehtari et al. (2021)."""

    mean: float
    sd: float
    ess_bulk: float
    ess_tail: float
    r_hat: float


def compute_ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute the bulk ESS and R-hat of `draws`, [..., chain, draw]; 0 and inf if constant."""
    with np.errstate(all="ignore"):
        ess = array_stats.ess(draws, method="bulk")
        # ArviZ requires two chains for R-hat, so a single chain is split in half.
        half = draws.shape[-1] // 2
        halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=-2)
        r_hat = array_stats.rhat(draws if draws.shape[-2] > 1 else halves)
    is_undefined = ~np.isfinite(ess * r_hat)
    return np.where(is_undefined, 0.0, ess), np.where(is_undefined, np.inf, r_hat)


def is_constant(draws: np.ndarray) -> bool:
    """Whether `draws` differ by no more than rounding errors."""
    return bool(np.ptp(draws) <= 1e-12 * abs(draws.flat[0]))


def is_varied(draws: np.ndarray) -> bool:
    """Whether `draws` are all finite and not constant, so that they have a density to plot."""
    return bool(np.isfinite(draws).all()) and not is_constant(draws)


def to_netcdf_name(name: str) -> str:
    """Replace slashes, which NetCDF forbids, by U+2215, and add _ to a dimension's name."""
    return name.replace("/", "\N{DIVISION SLASH}") + "_" * (name in ("chain", "draw"))


def to_getdist_name(name: str) -> str:
    """Replace the characters that GetDist forbids (white space, *, ? and #) by underscores."""
    return re.sub(r"[\s*?#]", "_", name)


def build_getdist_names(names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct `to_getdist_name`. A changed name that collides gains _2."""
    bases = {name: to_getdist_name(name) for name in names}
    distinct = {name: name for name, base in bases.items() if name == base}
    for name in sorted(bases.keys() - distinct.keys()):
        candidates = (bases[name] + f"_{number}" * (number > 1) for number in count(1))
        distinct[name] = next(one for one in candidates if one not in distinct.values())
    return {name: distinct[name] for name in bases}


@dataclass(frozen=True, repr=False)
class Result:
    """Posterior draws, without the warm-up.

    Attributes:
        samples: Each free and derived parameter's draws, as [chain, draw].
        parameter_names: The free parameters.
        sample_stats: `log_likelihood`, `diverging` and the sampler's own records, as [chain, draw].
            Where the likelihood has non-Gaussian terms, `chi2` is that of its Gaussian parts.
        target_ess: The requested bulk ESS.
        gradient_evaluations: `total`, and in `sampling` alone.
        timings: Seconds of `compilation`, `warm_up` and `sampling`.
        bounds: The bounds of each free parameter's prior.
        convergence_failures: Sentences that say why the draws cannot be trusted, whatever their
            ESS and R-hat. Any entry makes `converged` false.
        modes: The separate modes of the posterior, each with its `mass` (a fraction),
            `mass_error` and `mean` (a dict by parameter). Empty if they were not looked for.
        reached_bounds: The prior bounds at which the posterior has mass; None if not known.
        data_point_count: The length of the Gaussian parts' data vector; None if not known.
        variance_inflation: The factor by which the widening of an estimated covariance lowers the
            best draw's chi2.
    """

    samples: Mapping[str, np.ndarray]
    parameter_names: list[str]
    sample_stats: Mapping[str, np.ndarray]
    target_ess: float
    gradient_evaluations: Mapping[str, int]
    timings: Mapping[str, float]
    seed: int
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    convergence_failures: Sequence[str] = ()
    modes: Sequence[Mapping[str, Any]] = ()
    reached_bounds: Sequence[ReachedBound] | None = None
    data_point_count: int | None = None
    variance_inflation: float = 1.0

    def __repr__(self) -> str:
        chain_count, draw_count = self.sample_stats["diverging"].shape
        status = "converged" if self.converged else "NOT CONVERGED"
        lines = [f"Result: {chain_count} chains of {draw_count} draws, {status}"]
        for name in self.parameter_names[:_MAX_NAMES_IN_REPR]:
            row = self.statistics[name]
            lines.append(f"  {name} = {row.mean:.4g} +- {row.sd:.2g}")
        if omitted := self.parameter_names[_MAX_NAMES_IN_REPR:]:
            lines.append(f"  and {len(omitted)} more free parameters, in .statistics")
        return "\n".join(lines)

    def with_prior(self, prior: "UnitNormalPrior", constraint_fraction: float = 1.0) -> Self:
        """Return a copy with `bounds`, `reached_bounds` and the log-posterior `lp` for `prior`.

        `constraint_fraction` is the mass of `prior` within the constraints, which normalises it.
        """
        pair = zip(prior.low.tolist(), prior.high.tolist(), strict=True)
        bounds = dict(zip(self.parameter_names, pair, strict=True))
        lp = self.sample_stats["log_likelihood"] + np.asarray(prior.log_density(self.vectors))
        lp = lp - np.log(constraint_fraction)
        u = np.linspace(-7, 7, 561)
        prior_quantiles = np.asarray(prior.transform_marginals(np.outer(u, np.ones(len(bounds))))).T
        reached_bounds = []
        for name, quantiles in zip(bounds, prior_quantiles, strict=True):
            prior_cdf: Callable[..., Any] = partial(np.interp, xp=quantiles, fp=ndtr(u))
            reached_bounds += find_reached_bounds(name, self.samples[name], bounds[name], prior_cdf)
        return replace(
            self,
            bounds=bounds,
            reached_bounds=reached_bounds,
            sample_stats={**self.sample_stats, "lp": lp},
        )

    @property
    def vectors(self) -> np.ndarray:
        """The free parameters, as [chain, draw, parameter]."""
        return np.stack([self.samples[name] for name in self.parameter_names], axis=-1)

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        """The summary of each free and derived parameter."""
        summary = {}
        for name, draws in self.samples.items():
            if not np.isfinite(draws).all():  # as a derived expression may be
                summary[name] = Statistics(*[np.nan] * 5)
                continue
            if name not in self.parameter_names and is_constant(draws):
                summary[name] = Statistics(float(draws.flat[0]), 0.0, draws.size, draws.size, 1.0)
                continue
            bulk, r_hat = compute_ess_and_r_hat(draws)
            with np.errstate(all="ignore"):
                tail = np.nan_to_num(array_stats.ess(draws, method="tail", prob=(0.05, 0.95)))
            summary[name] = Statistics(
                *map(float, (draws.mean(), draws.std(ddof=1), bulk, tail, r_hat))
            )
        return summary

    @property
    def unconverged(self) -> list[str]:
        """The parameters whose bulk ESS is below `target_ess`, or whose R-hat is too high."""
        return [
            name
            for name in self.parameter_names
            if self.statistics[name].ess_bulk < self.target_ess
            or self.statistics[name].r_hat >= R_HAT_LIMIT
        ]

    @property
    def converged(self) -> bool:
        """Whether no parameter is `unconverged` and there are no `convergence_failures`."""
        return not self.unconverged and not self.convergence_failures

    @property
    def goodness_of_fit(self) -> GoodnessOfFit | None:
        """The Gaussian parts' lowest chi2 among the draws, with its p-value.

        None if `data_point_count` is 0 or not known.
        """
        if not self.data_point_count:
            return None
        chi2 = self.sample_stats.get("chi2", -2 * self.sample_stats["log_likelihood"])
        return compute_goodness_of_fit(
            chi2, self.data_point_count, len(self.parameter_names), self.variance_inflation
        )

    @property
    def divergences(self) -> int:
        """The number of divergent transitions."""
        return int(self.sample_stats["diverging"].sum())

    @property
    def best_draw(self) -> dict[str, float]:
        """The free parameters at the draw of highest likelihood."""
        index = self.sample_stats["log_likelihood"].argmax()
        return {name: float(self.samples[name].flat[index]) for name in self.parameter_names}

    def to_arviz(self) -> Any:
        """Return `to_datatree`, or an `InferenceData` if ArviZ is older than 1.0."""
        tree = self.to_datatree()
        if find_spec("arviz"):
            import arviz

            if arviz.__version__.startswith("0."):
                return arviz.from_datatree(tree)
        return tree

    def to_datatree(self) -> xarray.DataTree:
        """Convert the draws to ArviZ's schema, under their `to_netcdf_name`."""

        def build_group(variables: Mapping[str, np.ndarray]) -> xarray.Dataset:
            chain_count, draw_count = self.sample_stats["diverging"].shape
            return xarray.Dataset(
                {
                    to_netcdf_name(name): (("chain", "draw"), values)
                    for name, values in variables.items()
                },
                coords={"chain": np.arange(chain_count), "draw": np.arange(draw_count)},
            )

        stats = dict(self.sample_stats)
        stats[TOTAL_LOG_LIKELIHOOD] = stats.pop("log_likelihood")
        groups: dict[str, Any] = {"posterior": self.samples, "sample_stats": stats}
        return xarray.DataTree.from_dict({name: build_group(part) for name, part in groups.items()})

    def to_getdist(
        self, label: str | None = None, *, names: Mapping[str, str] | None = None
    ) -> "getdist.MCSamples":
        """Convert the chains with the priors' bounds, so that densities are unbiased at a bound.

        Derived parameters that are constant, or not finite at some draw, are left out.

        Args:
            label: The label in GetDist's legends.
            names: Each parameter's name in GetDist. By default white space and `*?#`, which it
                forbids, become underscores, and a name that then collides gains a number.
        """
        import getdist  # it takes a second to import, and sampling does not need it

        getdist.chains.print_load_details = False
        names = names or build_getdist_names(self.samples)
        columns = {
            name: draws
            for name, draws in self.samples.items()
            if name in self.parameter_names or is_varied(draws)
        }
        bounds = dict(self.bounds)
        for name in (name for name in columns if name not in self.parameter_names):
            for free, pair in self.bounds.items():
                if mapped := infer_power_law_bounds(columns[name], columns[free], pair):
                    bounds[name] = mapped
        lp = self.sample_stats.get("lp")
        return getdist.MCSamples(
            samples=list(np.stack(list(columns.values()), axis=-1)),
            loglikes=None if lp is None else list(-lp),
            names=[names[name] + "*" * (name not in self.parameter_names) for name in columns],
            labels=[format_tex_label(name) for name in columns],
            ranges={
                names[name]: [bound if np.isfinite(bound) else None for bound in pair]
                for name, pair in bounds.items()
            },
            label=label,
        )
