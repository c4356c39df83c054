"""A starting config for a data file."""

import os
from pathlib import Path
from typing import Any

from limberjax.data.measurements import TracerKind
from limberjax.data.sacc_file import read_sacc
from limberjax.data.twopoint_file import is_twopoint, read_twopoint
from limberjax.data.yaml_text import format_yaml
from limberjax.errors import InputError
from limberjax.likelihoods.two_point.photo_z_priors import build_photo_z_settings
from limberjax.run_storage.output_directory import write_atomically

_HEADER = """\
# A starting point, not an analysis: add your survey's scale cuts under data, and replace the
# priors on photo-z shifts (_dz) and shear calibration (_m) with its own.
"""
_COSMOLOGY = {
    "Omega_m": {"uniform": [0.18, 0.6]},
    "Omega_b": {"uniform": [0.03, 0.06]},
    "h": {"uniform": [0.6, 0.82]},
    "n_s": {"uniform": [0.87, 1.07]},
    "sigma8": {"uniform": [0.4, 1.2]},
    "m_nu": 0.06,
}


def write_starting_config(data_path: Path, output: Path) -> None:
    """Write a config that frees the cosmology and each tracer's usual nuisance parameters.

    The file's own n(z) uncertainties, if it has any, become the photo-z priors.
    """
    if output.exists():
        raise InputError(
            f"{output} already exists. Run `limberjax check {output}` to check it, or start "
            "another config with --output."
        )
    key, read_file = ("twopoint", read_twopoint) if is_twopoint(data_path) else ("sacc", read_sacc)
    parameters: dict[str, Any] = dict(_COSMOLOGY)
    measurements = read_file(data_path).remove_unmodelled_tracers()
    tables = measurements.tracers
    for name, table in tables.items():
        if table.kind is TracerKind.DENSITY:
            parameters[f"{name}_b"] = {"uniform": [0.5, 4.0]}
        if table.kind is TracerKind.SHEAR:
            parameters[f"{name}_m"] = {"normal": [0.0, 0.02]}
        if table.kind in (TracerKind.DENSITY, TracerKind.SHEAR):
            parameters[f"{name}_dz"] = {"normal": [0.0, 0.01]}
    if any(table.kind is TracerKind.SHEAR for table in tables.values()):
        parameters["A_IA"] = {"uniform": [-5.0, 5.0]}
    config: dict[str, Any] = {
        "data": {key: os.path.relpath(data_path.resolve(), output.resolve().parent)},
        "model": {"linear": "emulator", "nonlinear": "halofit"},
        "parameters": parameters,
    }
    header = _HEADER
    if (prior := measurements.photo_z_prior) and prior.keys:
        settings, groups = build_photo_z_settings(prior)
        for name in prior.parameter_names:
            parameters.pop(name, None)
        parameters |= settings
        if groups:
            config["multivariate_normal"] = groups
        names = ", ".join(map(repr, prior.parameter_names))
        header += f"# These priors are already the data file's n(z) uncertainties: {names}\n"
    write_atomically(output, header + format_yaml(config))
