"""Two-point measurements in memory, independent of the file format."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from limberjax.data.covariance_matrix import Covariance, join_covariances, select_covariance
from limberjax.data.windows import TopHat, Window
from limberjax.errors import InputError

MAX_POINTS = 20_000


class Statistic(StrEnum):
    """The two-point statistic of a data point."""

    CL = "cl"
    XI = "xi"
    GAMMA_T = "gamma_t"
    XI_PLUS = "xi_plus"
    XI_MINUS = "xi_minus"
    CL_BB = "cl_bb"

    @property
    def harmonic(self) -> bool:
        """Whether its scale is ell, rather than theta."""
        return self in (Statistic.CL, Statistic.CL_BB)


class TracerKind(StrEnum):
    """The physical field that a tracer measures."""

    DENSITY = "density"
    SHEAR = "shear"
    CMB_LENSING = "cmb_lensing"
    ISW = "isw"
    SOURCE_PLANE = "source_plane"
    KERNEL = "kernel"


@dataclass(frozen=True, eq=False)
class DataPoint:
    """The description of one element of a data vector."""

    statistic: Statistic
    tracers: tuple[str, str]
    scale: float
    """Its label: ell, or theta in arcmin."""
    window: Window | TopHat | None = None
    spin2_count: int | None = None
    """How many of its two fields have spin 2, where the file says."""
    edges: TopHat | None = None
    """Bin edges that the file stores, whether or not `window` averages over them."""

    def build_window(self) -> Window:
        """Build the non-zero weights over ell or theta. Without a window, it is 1 at `scale`."""
        if isinstance(self.window, TopHat):
            return self.window.build_window(self.statistic.harmonic)
        scales, weights = np.asarray(self.window or ([self.scale], [1.0]), dtype=float)
        return Window(scales[weights != 0], weights[weights != 0])

    def format_label(self) -> str:
        """Format the statistic, the tracers and the scale, for a message."""
        variable = "ell" if self.statistic.harmonic else "theta"
        return f"{self.statistic} of {' x '.join(self.tracers)} at {variable} = {self.scale:g}"


@dataclass(frozen=True, eq=False)
class TracerTable:
    """A tracer's kind, n(z) and beam, as stored in a data file."""

    kind: TracerKind | None = None
    z: np.ndarray | None = None
    nz: np.ndarray | None = None
    beam: np.ndarray | None = None
    """Two rows: ell, and the beam."""
    unmodelled: str | None = None
    """The file's name for its quantity, if that is none that we model."""
    bin_number: int | None = None
    """Its tomographic bin in a 2pt file."""
    missing_nz_reason: str = "the data file has no n(z) for it."
    """The message for a galaxy sample without `nz`, which lists those that the file has."""
    prefix: str = ""
    """The `prefix` of its data set, which its name starts with."""


class PhotoZPrior(NamedTuple):
    """The normal prior on photo-z shifts and stretches that a file's n(z) uncertainties give.

    Attributes:
        keys: Each parameter's tracer, and its suffix `dz` or `stretch`.
        is_approximate: Whether uncertainties in the shape of n(z) were reduced to shifts.
    """

    keys: list[tuple[str, str]]
    mean: np.ndarray
    covariance: np.ndarray
    is_approximate: bool

    @property
    def parameter_names(self) -> list[str]:
        """The names that a config gives these parameters."""
        return [f"{tracer}_{suffix}" for tracer, suffix in self.keys]

    def select_tracers(self, tracers: Collection[str]) -> "PhotoZPrior":
        """Marginalise over the parameters of all other tracers."""
        rows = np.flatnonzero([tracer in tracers for tracer, _ in self.keys])
        return self._replace(
            keys=[self.keys[row] for row in rows],
            mean=self.mean[rows],
            covariance=self.covariance[np.ix_(rows, rows)],
        )

    def add_prefix(self, prefix: str) -> "PhotoZPrior":
        """Put `prefix` before every tracer's name."""
        return self._replace(keys=[(prefix + tracer, suffix) for tracer, suffix in self.keys])


@dataclass(frozen=True, eq=False)
class Measurements:
    """A data vector with its covariance and its tracers."""

    points: tuple[DataPoint, ...]
    values: np.ndarray
    covariance: Covariance
    tracers: dict[str, TracerTable]
    notes: tuple[str, ...] = field(default=())
    """Messages for the user: omitted points, and the file's own caveats."""
    photo_z_prior: PhotoZPrior | None = None
    """Of one file; joined data sets have none."""

    def select_points(
        self, kept: Sequence[bool] | np.ndarray, note: str | None = None
    ) -> "Measurements":
        """Select the points where `kept` is true, with the tracers that they use."""
        rows = np.flatnonzero(kept)
        if not len(rows):
            raise InputError(f"No data points remain: the last {len(self.points)} are {note}.")
        points = tuple(self.points[row] for row in rows)
        used = {name for point in points for name in point.tracers}
        dropped = len(self.points) - len(rows)
        return replace(
            self,
            points=points,
            values=self.values[rows],
            covariance=select_covariance(self.covariance, rows),
            tracers={name: table for name, table in self.tracers.items() if name in used},
            notes=self.notes + ((f"{dropped} points {note}",) if dropped and note else ()),
            photo_z_prior=self.photo_z_prior and self.photo_z_prior.select_tracers(used),
        )

    def remove_unmodelled_tracers(self, stated: Collection[str] = ()) -> "Measurements":
        """Remove the tracers of unsupported quantities, except those whose kind is `stated`."""
        other = {
            n: t.unmodelled for n, t in self.tracers.items() if t.unmodelled and n not in stated
        }
        listed = ", ".join(f"{name} ({quantity})" for name, quantity in other.items())
        kept = [other.keys().isdisjoint(point.tracers) for point in self.points]
        return self.select_points(kept, f"left out with {listed}: not modelled")

    def add_prefix(self, prefix: str) -> "Measurements":
        """Put `prefix` before every tracer's name."""
        points = (
            replace(p, tracers=(prefix + p.tracers[0], prefix + p.tracers[1])) for p in self.points
        )
        tracers = {
            prefix + name: replace(table, prefix=prefix) for name, table in self.tracers.items()
        }
        prior = self.photo_z_prior and self.photo_z_prior.add_prefix(prefix)
        return replace(self, points=tuple(points), tracers=tracers, photo_z_prior=prior)


def concatenate_measurements(sets: Sequence[Measurements]) -> Measurements:
    """Concatenate independent data sets. Tracers of the same name must be identical."""
    check_size(sum(len(part.points) for part in sets), "The analysis")
    tracers: dict[str, TracerTable] = {}
    for name, table in (item for part in sets for item in part.tracers.items()):
        first = tracers.setdefault(name, table)
        fields = ("kind", "z", "nz", "beam", "unmodelled")
        if not all(np.array_equal(getattr(first, one), getattr(table, one)) for one in fields):
            raise InputError(
                f"Two data sets have different tracers named {name!r}. Give one set a prefix."
            )
    return Measurements(
        tuple(point for part in sets for point in part.points),
        np.concatenate([part.values for part in sets]),
        join_covariances([part.covariance for part in sets]),
        tracers,
        tuple(note for part in sets for note in part.notes),
    )


def group_rows_by_spectrum(
    points: Sequence[DataPoint],
) -> dict[tuple[Statistic, str, str], np.ndarray]:
    """Group the rows by statistic and pair of tracers, in order of first appearance."""
    rows: dict[tuple[Statistic, str, str], list[int]] = {}
    for row, point in enumerate(points):
        rows.setdefault((point.statistic, *point.tracers), []).append(row)
    return {key: np.array(indices) for key, indices in rows.items()}


def format_skipped_note(statistic: Statistic | None) -> str:
    """Format the reason why a reader skips points of `statistic`."""
    return "model.fit_b_modes is off" if statistic is Statistic.CL_BB else "not modelled"


def check_size(points: int, source: object) -> None:
    """Reject a data vector whose dense covariance would exhaust the memory."""
    if points > MAX_POINTS:
        raise InputError(f"{source} has {points:,} points; the limit is {MAX_POINTS:,}.")
