"""CAMB's HMcode-2020 and the linear spectra behind it: the reference for tests and benchmarks."""

import camb
import numpy as np
from scipy.interpolate import CubicSpline

import limberjax as lj

REDSHIFTS = np.array([0.0, 0.25, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0])
TEMPERATURES = (None, 7.3, 7.8, 8.3)
DEFAULTS = {"Omega_m": 0.3, "Omega_b": 0.05, "h": 0.67, "n_s": 0.96, "sigma8": 0.81}
DEFAULTS |= {"m_nu": 0.0, "w0": -1.0, "wa": 0.0, "Omega_k": 0.0}


def solve(**changes):
    """k in 1/Mpc, the linear spectra as [z, k], and HMcode's as [temperature, z, k]."""
    params = DEFAULTS | changes
    h = params["h"]
    settings = camb.set_params(
        H0=100 * h,
        ombh2=params["Omega_b"] * h**2,
        omch2=0.1,
        omk=params["Omega_k"],
        mnu=params["m_nu"],
        num_massive_neutrinos=3 if params["m_nu"] else 0,
        ns=params["n_s"],
        w=params["w0"],
        wa=params["wa"],
        dark_energy_model="ppf",
        WantCls=False,
    )
    settings.omch2 = params["Omega_m"] * h**2 - settings.ombh2 - settings.omnuh2
    # HMcode reads the linear spectrum up to 100 h/Mpc.
    settings.set_matter_power(REDSHIFTS[::-1], kmax=120, silent=True)
    results = camb.get_results(settings)
    results.Params.InitPower.As *= (params["sigma8"] / results.get_sigma8_0()) ** 2
    results.Params.NonLinear = camb.model.NonLinear_pk

    def spectrum(nonlinear, field="delta_tot"):
        return results.get_linear_matter_power_spectrum(
            field,
            field,
            hubble_units=False,
            k_hunit=False,
            have_power_spectra=False,
            nonlinear=nonlinear,
        )

    nonlinear = []
    for temperature in TEMPERATURES:
        version = "mead2020" if temperature is None else "mead2020_feedback"
        results.Params.NonLinearModel.set_params(version, HMCode_logT_AGN=temperature or 7.8)
        nonlinear.append(spectrum(True)[2])
    k, _, linear = spectrum(False)
    cold = spectrum(False, "delta_nonu")[2]
    return {"k": k, "linear": linear, "cold": cold, "nonlinear": np.array(nonlinear)}


def errors(solution, temperature, accuracy=1.0, with_cold=True, **changes):
    """P / P_CAMB - 1 on CAMB's own linear spectrum, as [z, k] at its wavenumbers to 10 h/Mpc."""
    params = DEFAULTS | changes | {"sigma8": None}
    # CAMB chooses its wavenumbers by cosmology. Common ones let all share a compiled program.
    k = np.geomspace(1e-4, 110, 1200)
    total, cold = (
        np.exp(CubicSpline(np.log(solution["k"]), np.log(solution[name]), axis=1)(np.log(k)))
        for name in ("linear", "cold")
    )
    linear = lj.TabulatedPower(k, REDSHIFTS, total, cold if with_cold else None)
    model = lj.HMcode(temperature)
    cosmo = lj.Cosmology(**params, linear=linear, nonlinear=model, accuracy=accuracy)
    columns = select_columns(solution, params["h"])
    expected = solution["nonlinear"][TEMPERATURES.index(temperature)][:, columns]
    return np.asarray(cosmo.power(solution["k"][columns], REDSHIFTS[:, None])) / expected - 1


def compute_interpolation_errors(solution, **changes):
    """CAMB's own relative error in P_linear, at the [z, k] of `errors`.

    Its HMcode interpolates ln P linearly between 512 wavenumbers, and divides by the result. With
    a high baryon fraction, up to this much of the BAO remains in its non-linear spectrum.
    """
    h, ln_k = (DEFAULTS | changes)["h"], np.log(solution["k"])
    nodes = np.log(h * np.geomspace(1e-3, 100, 512))
    ln_power = CubicSpline(ln_k, np.log(solution["linear"]), axis=1)
    ln_k = ln_k[select_columns(solution, h)]
    return np.array([np.interp(ln_k, nodes, row) for row in ln_power(nodes)]) - ln_power(ln_k)


def select_columns(solution, h):
    """1024 indices, with repeats, of CAMB's wavenumbers from 1e-3 /Mpc to 10 h/Mpc."""
    return np.resize(np.flatnonzero((solution["k"] >= 1e-3) & (solution["k"] <= 10 * h)), 1024)
