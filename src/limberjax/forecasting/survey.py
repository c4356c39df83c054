"""The schema of a survey file, and the spectra and Gaussian covariance that it would measure."""

from collections.abc import Mapping, Sequence
from itertools import compress, pairwise
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import pydantic
import scipy
from pydantic import Field, NonNegativeInt, PositiveFloat, Tag

from limberjax.analysis import Analysis
from limberjax.config.schema import AnalysisSettings, Config
from limberjax.data.cuts import CutRule
from limberjax.data.measurements import (
    MAX_POINTS,
    DataPoint,
    Measurements,
    Statistic,
    TracerKind,
    TracerTable,
    check_size,
)
from limberjax.data.schema import AnyCase, StrictSchema
from limberjax.errors import InputError
from limberjax.forecasting.covariance import compute_gaussian_covariance
from limberjax.likelihoods.two_point.data_sets import apply_config_cuts
from limberjax.likelihoods.two_point.distributions import load_nz_samples
from limberjax.likelihoods.two_point.tracer_config import NzConfig
from limberjax.numerics.quadrature import ARCMIN
from limberjax.parameters.config_fields import BY_FORM
from limberjax.projection.spectra import ELL_MAX, MAX_TRACERS
from limberjax.tracers.parametric_nz import tomographic_bins
from limberjax.validity import Limit, check_limits

# A bin with a smaller fraction of its sample is empty to within the precision of the n(z).
_MIN_BIN_FRACTION = 1e-12
# For values of 1. The signal-to-noise ratio then exceeds that at which the grids stop growing.
_NEGLIGIBLE_VARIANCE = 1e-12


class GalaxySample(StrictSchema):
    """A galaxy sample. Its bins become the tracers `<name>0`, `<name>1` and on."""

    kind: Annotated[Literal["density", "shear"], AnyCase]
    nz: NzConfig
    per_arcmin2: PositiveFloat | None = None
    """Galaxies per square arcminute over all redshifts, including those outside every bin."""
    per_arcmin2_in_bins: PositiveFloat | None = None
    """Galaxies per square arcminute, summed over the bins."""
    bins: Annotated[
        Annotated[int, Field(gt=0, le=MAX_TRACERS), Tag("<value>")]
        | Annotated[list[float], Field(min_length=2, max_length=MAX_TRACERS + 1), Tag("<list>")],
        BY_FORM,
    ] = 1
    """Edges in photometric redshift, or a number of equally populated bins."""
    scatter: PositiveFloat = 0.05
    """The standard deviation of the photometric redshift, divided by 1 + z."""
    ellipticity: PositiveFloat | None = None
    """The rms of each component."""

    @pydantic.model_validator(mode="after")
    def _check_ellipticity(self) -> Self:
        if (self.kind == "shear") != (self.ellipticity is not None):
            raise ValueError("ellipticity is required for shear, and only for shear")
        return self

    @pydantic.model_validator(mode="after")
    def _check_density_and_edges(self) -> Self:
        if (self.per_arcmin2 is None) == (self.per_arcmin2_in_bins is None):
            raise ValueError("give exactly one of per_arcmin2 and per_arcmin2_in_bins")
        if isinstance(self.bins, list):
            _check_increasing("bins", self.bins)
        return self


class LogBands(StrictSchema):
    """Bands evenly spaced in ln ell, except that none is narrower than one multipole."""

    ell: tuple[PositiveFloat, Annotated[float, Field(le=ELL_MAX)]]
    count: int = Field(gt=0, le=MAX_POINTS)

    @pydantic.model_validator(mode="after")
    def _check_count(self) -> Self:
        _check_increasing("ell", list(self.ell))
        if self.count > (multipole_count := round(self.ell[1]) - round(self.ell[0])):
            raise ValueError(
                f"count is {self.count}, but ell = [{self.ell[0]:g}, {self.ell[1]:g}] holds only "
                f"{multipole_count} multipoles. Reduce survey.bands.count or widen survey.bands.ell"
            )
        return self

    def compute_edges(self) -> np.ndarray:
        """Compute the `count` + 1 integer edges."""
        edges = np.geomspace(*self.ell, self.count + 1).round()
        narrowest = edges[0] + np.arange(self.count + 1)
        return np.maximum.accumulate(edges - narrowest) + narrowest


class Survey(StrictSchema):
    """The sky fraction, bands and galaxy samples of a survey."""

    sky_fraction: float = Field(gt=0, le=1)
    bands: Annotated[
        Annotated[LogBands, Tag("<mapping>")]
        | Annotated[
            list[Annotated[NonNegativeInt, Field(le=ELL_MAX)]], Field(min_length=2), Tag("<list>")
        ],
        BY_FORM,
    ]
    samples: dict[str, GalaxySample] = Field(min_length=1)
    lens_cross_spectra: bool = False
    cuts: list[CutRule] = Field(default_factory=list)

    @pydantic.model_validator(mode="after")
    def _check_band_edges(self) -> Self:
        if isinstance(self.bands, list):
            _check_increasing("bands", self.bands)
        return self


class _SurveySection(StrictSchema):
    survey: Survey


class SurveyFile(AnalysisSettings, _SurveySection):
    """A config with a survey in place of the data. `truth` differs from the priors' centre."""


class SurveyBin(NamedTuple):
    """One tomographic bin of a survey."""

    table: TracerTable
    per_arcmin2: float
    noise: float
    """The shot or shape noise in its auto-spectrum, in steradians."""


def simulate_measurements(
    survey: Survey, bins: Mapping[str, SurveyBin], config: Config, truth: Mapping[str, float]
) -> tuple[Measurements, dict[str, float]]:
    """Simulate noiseless spectra and their covariance; also return each free parameter's value.

    Unless the config sets `limber_above`, both use Limber's approximation.
    """
    tables = {name: survey_bin.table for name, survey_bin in bins.items()}
    noise = [survey_bin.noise for survey_bin in bins.values()]
    bands = survey.bands
    edges = bands.compute_edges() if isinstance(bands, LogBands) else np.array(bands)
    ell, names = (edges[1:] + edges[:-1] - 1) / 2, list(tables)

    pairs = np.array(np.triu_indices(len(names)))
    both_lenses = np.array([table.kind is TracerKind.DENSITY for table in tables.values()])[
        pairs
    ].all(0)
    is_pair_measured = (pairs[0] == pairs[1]) | ~both_lenses | survey.lens_cross_spectra
    check_size(is_pair_measured.sum() * len(ell), "The survey")

    # The covariance needs every pair in every band, measured or not.
    (first, second), is_measured = pairs.repeat(len(ell), axis=1), is_pair_measured.repeat(len(ell))
    band = np.arange(len(first)) % len(ell)
    rows = np.transpose([first, second, band])
    points = [DataPoint(Statistic.CL, (names[a], names[b]), ell[index]) for a, b, index in rows]
    analysis = _build_noise_free_analysis(config, points, tables)
    params = {**analysis.centre, **truth}
    signal = np.asarray(analysis.theory(params))
    total = np.zeros((len(names), len(names), len(ell))) + np.diag(noise)[..., None]
    total[first, second, band] = total[second, first, band] = total[first, second, band] + signal

    mode_counts = survey.sky_fraction * np.diff(edges**2)
    covariance = compute_gaussian_covariance(total, mode_counts, *rows[is_measured].T)
    notes = [
        f"The covariance is Gaussian, for a sky fraction of {survey.sky_fraction:g} and {len(ell)} "
        f"bands from ell = {edges[0]:.0f} to {edges[-1]:.0f}"
    ]
    if omitted_count := np.sum(~is_pair_measured):
        notes.append(
            f"{omitted_count} cross-spectra between lens bins are left out: set "
            "survey.lens_cross_spectra to true to include them"
        )
    observed = Measurements(
        tuple(compress(points, is_measured)), signal[is_measured], covariance, tables, tuple(notes)
    )
    return apply_config_cuts(observed, survey.cuts, analysis.tracer_options), params


def build_bins(survey: Survey) -> dict[str, SurveyBin]:
    """Build the bins of every sample, by tracer name."""
    bins: dict[str, SurveyBin] = {}
    for name, sample in survey.samples.items():
        for index, sample_bin in enumerate(_split_sample(name, sample)):
            if (tracer := f"{name}{index}") in bins:
                raise InputError(
                    f"Two samples both have a bin named {tracer!r}: rename survey.samples.{name}."
                )
            bins[tracer] = sample_bin
        check_limits([Limit("The number of tracers", len(bins), 1, MAX_TRACERS)], "limberjax")
    return bins


def _build_noise_free_analysis(
    config: Config, points: Sequence[DataPoint], tables: dict[str, TracerTable]
) -> Analysis:
    """Build an analysis that predicts `points` on its finest grids, before their noise is known."""
    covariance = _NEGLIGIBLE_VARIANCE * scipy.sparse.eye_array(len(points), format="csr")
    placeholders = Measurements(tuple(points), np.ones(len(points)), covariance, tables)
    return Analysis(config.with_limber_above(config.model.limber_above or 0.0), placeholders)


def _split_sample(name: str, sample: GalaxySample) -> list[SurveyBin]:
    z, parent = load_nz_samples(sample.nz)
    cumulative = scipy.integrate.cumulative_trapezoid(parent, z, initial=0)
    edges = np.array(sample.bins)
    if isinstance(sample.bins, int):
        inner = np.interp(np.arange(1, sample.bins) / sample.bins, cumulative / cumulative[-1], z)
        edges = np.concatenate([[-1e3], inner, [1e3]])
    distributions = np.asarray(tomographic_bins(z, parent, edges, sample.scatter))
    fractions = np.trapezoid(distributions, z) / cumulative[-1]
    for index in np.flatnonzero(~(fractions > _MIN_BIN_FRACTION)):
        raise InputError(
            f"The bin from {edges[index]:g} to {edges[index + 1]:g} in survey.samples.{name}.bins "
            "holds no galaxies."
        )
    densities = fractions * (sample.per_arcmin2 or sample.per_arcmin2_in_bins / fractions.sum())
    noise = (sample.ellipticity or 1) ** 2 * ARCMIN**2 / densities
    return [
        SurveyBin(TracerTable(TracerKind(sample.kind), z, nz), float(density), float(power))
        for nz, density, power in zip(distributions, densities, noise, strict=True)
    ]


def _check_increasing(key: str, edges: Sequence[float]) -> None:
    for low, high in pairwise(edges):
        if high <= low:
            raise ValueError(
                f"{key} must be strictly increasing, but {low:g} is followed by {high:g}"
            )
