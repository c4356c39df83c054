"""Small SACC and 2pt files for the tests of the readers."""

import numpy as np
import sacc
from astropy.io import fits

import limberjax as lj

Z = np.linspace(0, 2, 101)
NZ = np.exp(-(((Z - 0.6) / 0.2) ** 2))
MODEL = {"linear": "eisenstein_hu", "limber_above": 0}


def build_analysis(data, parameters=None, **sections):
    config = {"data": data, "model": MODEL, "parameters": parameters or {}} | sections
    return lj.Analysis.from_dict(config)


def build_shear_sacc(tags, data_type="cl_ee", names=("source",)):
    """Build a file with one point for each dict of tags and each tracer, and unit variances."""
    contents = sacc.Sacc()
    for name in names:
        contents.add_tracer("NZ", name, Z, NZ, quantity="galaxy_shear")
        for point_tags in tags:
            contents.add_data_point(data_type, (name, name), len(contents) + 1.0, **point_tags)
    contents.add_covariance(np.ones(len(contents)))
    return contents


def save_sacc(contents, path):
    contents.save_fits(str(path), overwrite=True)
    return str(path)


def build_spectrum_extension(name, quantities, kernels, scales, edges=None, unit=None):
    """Build a 2pt extension for bin 1 x bin 1."""
    ones = np.ones(len(scales))
    angles = {"ANG": scales}
    if edges is not None:
        angles |= {"ANGLEMIN": edges[:-1], "ANGLEMAX": edges[1:]}
    columns = [fits.Column(key, "K", array=ones) for key in ("BIN1", "BIN2")]
    columns += [fits.Column("VALUE", "D", array=ones * sum(name.encode()))]
    columns += [fits.Column(key, "D", unit, array=values) for key, values in angles.items()]
    table = fits.BinTableHDU.from_columns(columns, name=name)
    keys = ["2PTDATA", "WINDOWS", "QUANT1", "QUANT2", "KERNEL_1", "KERNEL_2"]
    table.header.update(dict(zip(keys, [True, "SAMPLE", *quantities, *kernels], strict=True)))
    return table


def save_twopoint(path, spectra, kernels=("nz_source",)):
    starts = np.cumsum([0, *(len(table.data) for table in spectra)])
    covariance = fits.ImageHDU(np.eye(starts[-1]), name="COVMAT")
    for block, table in enumerate(spectra):
        covariance.header.update({f"NAME_{block}": table.name, f"STRT_{block}": starts[block]})
    columns = [fits.Column("Z_MID", "D", array=Z), fits.Column("BIN1", "D", array=NZ)]
    distributions = [fits.BinTableHDU.from_columns(columns, name=name) for name in kernels]
    fits.HDUList([fits.PrimaryHDU(), covariance, *spectra, *distributions]).writeto(path)
    return str(path)


def apply_binning(analysis, compute_spectrum):
    """Apply the map from spectra to data points to a closed-form spectrum, without compiling."""
    binning = analysis.two_point.binning
    spectrum = compute_spectrum(binning.ell)
    if binning.columns is None:
        return binning.weights @ spectrum
    return binning.weights * spectrum[binning.columns]
