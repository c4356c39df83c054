"""The members of `Analysis` that belong to one kind of data."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self, TypeVar

from limberjax.data.fsigma8 import GrowthRates
from limberjax.data.measurements import Measurements
from limberjax.likelihoods.fsigma8 import FSigma8Part
from limberjax.likelihoods.part import LikelihoodPart
from limberjax.likelihoods.two_point.likelihood import TwoPointPart
from limberjax.likelihoods.two_point.model import TwoPointModel
from limberjax.likelihoods.two_point.tracer_config import TracerConfig

PartT = TypeVar("PartT", bound=LikelihoodPart)


class PartAccessors(ABC):
    """Shortcuts to the attributes of particular `parts`. A new likelihood needs none."""

    parts: list[LikelihoodPart]

    @property
    def measurements(self) -> Measurements | None:
        """The two-point data after cuts, or None."""
        part = self._find_part(TwoPointPart)
        return part.measurements if part else None

    @property
    def tracer_options(self) -> dict[str, TracerConfig]:
        """The options of each tracer of the two-point data."""
        part = self._find_part(TwoPointPart)
        return part.tracer_options if part else {}

    @property
    def two_point(self) -> TwoPointModel | None:
        """The model of the two-point data, or None."""
        part = self._find_part(TwoPointPart)
        return part.model if part else None

    @property
    def growth_rates(self) -> GrowthRates | None:
        """The f sigma8 data, or None."""
        part = self._find_part(FSigma8Part)
        return part.growth_rates if part else None

    @property
    def is_limber_above_measured(self) -> bool:
        """Whether there are two-point data, and the config gave no `model.limber_above`."""
        part = self._find_part(TwoPointPart)
        return part is not None and part.is_limber_above_measured

    def with_limber_above(self, limber_above: float) -> Self:
        """Return this analysis with a stored `model.limber_above`, without measuring again."""
        part = self._find_part(TwoPointPart)
        if part is None or limber_above == part.limber_above:
            return self
        note = f"The stored choice of model.limber_above: {limber_above:g} is used"
        changed = part.with_limber_above(float(limber_above), note)
        return self._replace_parts([changed if other is part else other for other in self.parts])

    @abstractmethod
    def _replace_parts(self, parts: Sequence[LikelihoodPart]) -> Self:
        """Return a copy with `parts`, which differ from the present ones only in their theory."""

    def _find_part(self, part_class: type[PartT]) -> PartT | None:
        return next((part for part in self.parts if isinstance(part, part_class)), None)
