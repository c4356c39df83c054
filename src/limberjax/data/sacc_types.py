"""SACC's data types, and the statistics and kinds of tracer that they stand for."""

from limberjax.data.measurements import DataPoint, Statistic, TracerKind

# The data types that we model, and the kinds of tracer that each joins. Files put a pair in either
# order. None is any field of spin 0. The writer takes the first entry that matches.
DATA_TYPES: dict[str, tuple[Statistic, TracerKind | None, TracerKind | None]] = {
    "galaxy_density_cl": (Statistic.CL, TracerKind.DENSITY, TracerKind.DENSITY),
    "galaxy_shearDensity_cl_e": (Statistic.CL, TracerKind.SHEAR, TracerKind.DENSITY),
    "galaxy_shear_cl_ee": (Statistic.CL, TracerKind.SHEAR, TracerKind.SHEAR),
    "galaxy_shear_cl_bb": (Statistic.CL_BB, TracerKind.SHEAR, TracerKind.SHEAR),
    "cmb_convergence_cl": (Statistic.CL, TracerKind.CMB_LENSING, TracerKind.CMB_LENSING),
    "cmbGalaxy_convergenceDensity_cl": (Statistic.CL, TracerKind.CMB_LENSING, TracerKind.DENSITY),
    "cmbGalaxy_convergenceShear_cl_e": (Statistic.CL, TracerKind.CMB_LENSING, TracerKind.SHEAR),
    "cmbGalaxy_temperatureDensity_cl": (Statistic.CL, TracerKind.ISW, TracerKind.DENSITY),
    "galaxy_density_xi": (Statistic.XI, TracerKind.DENSITY, TracerKind.DENSITY),
    "galaxy_shearDensity_xi_t": (Statistic.GAMMA_T, TracerKind.SHEAR, TracerKind.DENSITY),
    "galaxy_shear_xi_plus": (Statistic.XI_PLUS, TracerKind.SHEAR, TracerKind.SHEAR),
    "galaxy_shear_xi_minus": (Statistic.XI_MINUS, TracerKind.SHEAR, TracerKind.SHEAR),
    "cmb_convergence_xi": (Statistic.XI, TracerKind.CMB_LENSING, TracerKind.CMB_LENSING),
    "cmbGalaxy_convergenceDensity_xi": (Statistic.XI, TracerKind.CMB_LENSING, TracerKind.DENSITY),
    "cmbGalaxy_convergenceShear_xi_t": (
        Statistic.GAMMA_T,
        TracerKind.CMB_LENSING,
        TracerKind.SHEAR,
    ),
    "cl_00": (Statistic.CL, None, None),
    "cl_0e": (Statistic.CL, None, TracerKind.SHEAR),
    "cl_e0": (Statistic.CL, TracerKind.SHEAR, None),
    "cl_ee": (Statistic.CL, TracerKind.SHEAR, TracerKind.SHEAR),
    "cl_bb": (Statistic.CL_BB, TracerKind.SHEAR, TracerKind.SHEAR),
    "xi_00": (Statistic.XI, None, None),
    "xi_0e": (Statistic.GAMMA_T, None, TracerKind.SHEAR),
    "xi_e0": (Statistic.GAMMA_T, TracerKind.SHEAR, None),
    "xi_plus_re": (Statistic.XI_PLUS, TracerKind.SHEAR, TracerKind.SHEAR),
    "xi_minus_re": (Statistic.XI_MINUS, TracerKind.SHEAR, TracerKind.SHEAR),
}
SPIN_TYPES = {"cl_02": "cl_0e", "cl_20": "cl_e0", "cl_22": "cl_ee"}
"""The types that name spins, as ACT's and SOLikeT's files do, and the E-mode types they mean."""
DATA_TYPES |= {name: DATA_TYPES[meaning] for name, meaning in SPIN_TYPES.items()}


def count_spin2_fields(data_type: str) -> int | None:
    """Count the spin-2 fields of a data type, in any letter case; None if it is not modelled."""
    entries = (entry for name, entry in DATA_TYPES.items() if name.lower() == data_type.lower())
    return next((entry.count(TracerKind.SHEAR) for entry in entries), None)


def select_data_type(
    point: DataPoint, kinds: list[TracerKind | None]
) -> tuple[str, tuple[str, str]]:
    """Select the data type under which to write `point`, whose tracers are of `kinds`.

    Returns:
        The standard long name, or the short one if no long name that we read joins these kinds;
        and the tracers in the order of that name, which Firecrown requires.
    """
    first, second = point.tracers
    for name, (statistic, *type_kinds) in DATA_TYPES.items():
        if statistic is point.statistic and None not in kinds and set(kinds) == set(type_kinds):
            return name, (first, second) if kinds == type_kinds else (second, first)
    spin2_count = kinds.count(TracerKind.SHEAR) if point.spin2_count is None else point.spin2_count
    spins = [None] * (2 - spin2_count) + [TracerKind.SHEAR] * spin2_count
    entry = (point.statistic, *(spins[::-1] if kinds[0] is TracerKind.SHEAR else spins))
    return next(name for name in DATA_TYPES if DATA_TYPES[name] == entry), point.tracers
