"""The `TwoPointStatistic` that models each tag of a data point."""

from collections import defaultdict
from collections.abc import Sequence

from limberjax.data.measurements import DataPoint, Statistic
from limberjax.two_point_statistics.base import ModeBands, TwoPointStatistic
from limberjax.two_point_statistics.beams import Beams
from limberjax.two_point_statistics.harmonic import WindowedSpectrum
from limberjax.two_point_statistics.real_space import CorrelationFunction, TangentialShear

STATISTICS: dict[Statistic, TwoPointStatistic] = {
    Statistic.CL: WindowedSpectrum(),
    Statistic.CL_BB: WindowedSpectrum(is_b_mode=True),
    Statistic.XI: CorrelationFunction(spins=(0, 0)),
    Statistic.GAMMA_T: TangentialShear(),
    Statistic.XI_PLUS: CorrelationFunction(spins=(2, 2), b_mode_sign=1),
    Statistic.XI_MINUS: CorrelationFunction(spins=(2, -2), b_mode_sign=-1),
}


def build_point_bands(points: Sequence[DataPoint], beams: Beams) -> list[ModeBands]:
    """Build each point's weights on the spectra of its tracers, including their beams."""
    rows_by_tag = defaultdict(list)
    for row, point in enumerate(points):
        rows_by_tag[point.statistic].append(row)
    bands: dict[int, ModeBands] = {}
    for tag, rows in rows_by_tag.items():
        of_tag = STATISTICS[tag].build_bands([points[row] for row in rows], beams)
        bands.update(zip(rows, of_tag, strict=True))
    return [bands[row] for row in range(len(points))]
