"""A tracer's n(z), and its other tables, from the data file or from what the config names."""

import numpy as np

from limberjax.data.measurements import TracerTable
from limberjax.data.tables.curves import read_curve, read_histogram
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.tracer_config import NzConfig, TableConfig, TracerConfig
from limberjax.tracers.distribution import RedshiftDistribution
from limberjax.tracers.parametric_nz import gaussian_nz, smail_nz, tomographic_bins

_FORMULA_SAMPLE_COUNT = 500


def build_fixed_distribution(table: TracerTable, config: TracerConfig) -> RedshiftDistribution:
    """Build the n(z) before any free parameter distorts it."""
    if not (config.nz and config.nz.histogram):
        return RedshiftDistribution.from_table(*get_nz_samples(table, config))
    if config.photo_z or config.free_nz:
        raise InputError("photo_z and free_nz apply to point samples, not to a histogram.")
    histogram = config.nz.histogram
    return RedshiftDistribution.from_histogram(*read_histogram(histogram.file, histogram.column))


def get_nz_samples(table: TracerTable, config: TracerConfig) -> tuple[np.ndarray, np.ndarray]:
    """Get the redshifts and the samples of n(z), after any photo-z binning."""
    if config.nz is not None:
        z, nz = load_nz_samples(config.nz)
    elif table.z is None or table.nz is None:
        raise InputError("the data file has no n(z) for it. Give one under tracers, as nz.")
    else:
        z, nz = table.z, table.nz
    if photo_z := config.photo_z:
        edges = np.array(photo_z.edges)
        nz = np.asarray(tomographic_bins(z, nz, edges, photo_z.scatter, photo_z.offset)[0])
    return z, nz


def load_nz_samples(config: NzConfig) -> tuple[np.ndarray, np.ndarray]:
    """Load the samples of a table or a formula."""
    if config.table:
        return read_two_columns(config.table, "n(z) table")
    if gaussian := config.gaussian:
        z = gaussian.mean + gaussian.width * np.linspace(-7, 7, _FORMULA_SAMPLE_COUNT)
        return z, np.asarray(gaussian_nz(z, gaussian.mean, gaussian.width))
    if smail := config.smail:
        z = np.linspace(0, smail.z_max, _FORMULA_SAMPLE_COUNT)
        return z, np.asarray(smail_nz(z, smail.z0, smail.alpha, smail.beta))
    raise InputError("This n(z) must be a table or a formula, not a histogram.")


def read_two_columns(config: TableConfig, description: str) -> tuple[np.ndarray, np.ndarray]:
    """Read the coordinates and values of the table that `config` names; see `read_curve`."""
    return read_curve(config.file, config.column, description)
