"""Whether the Gaussian process recovers a 10% dip in growth, and covers LCDM when there is none.

The data are noiseless 7x2pt + RSD vectors with a fifth of the real errors.
"""

import tempfile
from dataclasses import replace
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from analyses import ANALYSES, CONFIGS

import limberjax as lj
from limberjax.report.growth import compute_growth_bands

import shared_data  # isort: skip

Z = np.linspace(0.1, 1.5, 15)


def dipped(z, background, depth):
    return background.growth_factor(z) * (1 - depth * jnp.exp(-(((z - 0.5) / 0.3) ** 2) / 2))


real = lj.Analysis.from_dict(CONFIGS["7x2pt_rsd_gp"], ANALYSES)
truth, spectra = shared_data.paper_point(real), len(real.measurements.points)
truth |= {
    name: real.centre[name] for name in truth if name.endswith(("_dz", "_m")) and name != "Omega_m"
}
lcdm = real.cosmology(truth).replace(growth=None).growth_factor(Z)
for depth in (0.1, 0.0):
    cosmology = real.cosmology(truth).replace(growth=lj.GrowthFunction(dipped, depth))
    data, covariance = np.asarray(real.theory(truth, cosmology)), real.covariance / 25
    with tempfile.TemporaryDirectory() as folder:
        files = {key: str(Path(folder) / key) for key in ("values", "covariance")}
        np.savetxt(files["values"], np.c_[real.growth_rates.z, data[spectra:]])
        np.savetxt(files["covariance"], covariance[spectra:, spectra:])
        config = lj.Analysis.from_dict(
            shared_data.merged(CONFIGS["7x2pt_rsd_gp"], {"data": {"fsigma8": files}}), ANALYSES
        ).config
        measured = replace(
            real.measurements, values=data[:spectra], covariance=covariance[:spectra, :spectra]
        )
        simulated = lj.Analysis(config, measured)
    result = lj.sample(simulated, ess=300)
    bands = compute_growth_bands(simulated, result, Z)
    mean, sd = bands.mean[0], bands.sd[0]
    print(
        f"dip {depth}: converged {result.converged}; D(z) is at most "
        f"{np.max(abs(mean - cosmology.growth_factor(Z)) / sd):.2f} sigma from the truth, "
        f"and at z = 0.5 is {(lcdm - mean)[4] / sd[4]:.1f} sigma below LCDM",
        flush=True,
    )
