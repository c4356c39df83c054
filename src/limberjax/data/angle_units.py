"""The units in which data files state angles."""

from contextlib import suppress

from astropy import units

from limberjax.errors import InputError


def parse_angle_unit(text: object) -> float | None:
    """Parse a unit such as `deg` or `Radians` to its size in arcmin; None if it is no angle."""
    with suppress(ValueError):
        return float(units.Unit(str(text).strip().lower().removesuffix("s")).to("arcmin"))
    return None


def require_angle_unit(text: object, location: str) -> float:
    """Parse a unit to its size in arcmin, or raise an `InputError` that names `location`."""
    if (arcmin := parse_angle_unit(text)) is None:
        raise InputError(
            f"The angle unit {str(text)!r} of {location} is not recognised. "
            "Set data.theta_unit to arcsec, arcmin, deg or rad."
        )
    return arcmin
