"""The error for data points that a config would count twice."""

from limberjax.errors import InputError

_MAX_LISTED_POINTS = 5


def raise_if_duplicated(labels: list[str], first_key: str, second_key: str) -> None:
    """Raise if there are `labels` of points that the entries at two config keys share."""
    if not labels:
        return
    listed = "; ".join(labels[:_MAX_LISTED_POINTS])
    if len(labels) > _MAX_LISTED_POINTS:
        listed += f"; and {len(labels) - _MAX_LISTED_POINTS} more"
    if first_key == second_key:
        raise InputError(
            f"The file in {first_key} repeats {len(labels)} points, which would be counted twice: "
            f"{listed}. Remove the repeats from the file."
        )
    raise InputError(
        f"{first_key} and {second_key} share {len(labels)} points, which would be counted twice: "
        f"{listed}. Remove one data set, or the shared points from one of them."
    )
