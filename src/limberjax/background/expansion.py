"""The densities of the universe's components, and the Friedmann equation."""

from typing import Any, NamedTuple

import numpy as np

from limberjax.background.parameters import Parameters
from limberjax.numerics.arrays import Scalar, Values, get_array_module, is_fixed_at
from limberjax.numerics.fusion import broadcast_by_matmul
from limberjax.validity import Limit

SPEED_OF_LIGHT = 299792.458
"""km/s."""

# CODATA 2018 in SI units, and the IAU's parsec. scipy.constants would slow the import by 0.2 s.
_STEFAN_BOLTZMANN = 5.670374419e-8
_GRAVITATIONAL_CONSTANT = 6.67430e-11
EV_PER_KELVIN = 8.617333262e-5
_MEGAPARSEC = 3.085677581491367e22
_CRITICAL_DENSITY = 3 * (1e5 / _MEGAPARSEC) ** 2 / (8 * np.pi * _GRAVITATIONAL_CONSTANT)  # at h = 1
_PHOTONS_PER_KELVIN4 = 4 * _STEFAN_BOLTZMANN / (1e3 * SPEED_OF_LIGHT) ** 3 / _CRITICAL_DENSITY

# The temperature of massive neutrinos over the photons', as in CCL and CLASS: it makes
# m_nu / (Omega_nu h^2) = 93.14 eV. The remainder of N_eff is massless.
NEUTRINO_TEMPERATURE = 0.71611
_MASSIVE_SPECIES_COUNT = 3

# The Fermi-Dirac energy integral as a trapezoid sum in ln(momentum), equal to 1 without mass.
_MOMENTA = np.geomspace(0.02, 30.0, 18)
_OCCUPATION = _MOMENTA**3 / (np.exp(_MOMENTA) + 1)
_OCCUPATION /= _OCCUPATION @ _MOMENTA


class Densities(NamedTuple):
    """Energy densities at some redshifts, over the critical density today."""

    matter: Any
    """CDM, baryons and massive neutrinos."""
    radiation: Any
    """Photons and massless neutrinos."""
    curvature: Any
    dark_energy: Any

    @property
    def total(self) -> Any:
        """(H / H0)^2."""
        return self.matter + self.radiation + self.curvature + self.dark_energy


def compute_hubble_distance(params: Parameters) -> Scalar:
    """Compute c / H0 in Mpc."""
    return SPEED_OF_LIGHT / 100 / params.h


def compute_Omega_nu(params: Parameters) -> Scalar:
    """Compute the density parameter of massive neutrinos today; zero if they have no mass."""
    return _compute_massive_neutrino_density(params, np.ones(()))


def compute_Omega_c(params: Parameters) -> Scalar:
    """Compute the density parameter of cold dark matter today."""
    return params.Omega_m - params.Omega_b - compute_Omega_nu(params)


def build_cdm_limit(params: Parameters) -> Limit:
    """Build the limit that requires a positive density of cold dark matter."""
    name, hint = "Omega_m - Omega_b - Omega_nu", "Omega_m includes both."
    return Limit(name, compute_Omega_c(params), 1e-6, hint=hint, physical_bound="low")


def compute_densities(params: Parameters, z: Values) -> Densities:
    """Compute the terms of the Friedmann equation, with w(a) = w0 + wa (1 - a) (Linder 2003)."""
    one_plus_z = 1 + z
    in_massive_species = (params.m_nu > 0) * _MASSIVE_SPECIES_COUNT * NEUTRINO_TEMPERATURE**4
    massless = params.N_eff * (4 / 11) ** (4 / 3) - in_massive_species
    Omega_r = _compute_Omega_photons(params) * (1 + 7 / 8 * massless)
    dark_energy = 1 - params.Omega_m - Omega_r - params.Omega_k
    cold, Omega_r, dark_energy = broadcast_by_matmul(
        z, params.Omega_m - compute_Omega_nu(params), Omega_r, dark_energy
    )
    if not (is_fixed_at(params.w0, -1) and is_fixed_at(params.wa, 0)):
        ln_one_plus_z = get_array_module(z).log1p(z)
        dark_energy = dark_energy * get_array_module(z, params.w0, params.wa).exp(
            3 * (1 + params.w0 + params.wa) * ln_one_plus_z - 3 * params.wa * z / one_plus_z
        )
    return Densities(
        matter=cold * one_plus_z**3 + _compute_massive_neutrino_density(params, one_plus_z),
        radiation=Omega_r * one_plus_z**4,
        curvature=params.Omega_k * one_plus_z**2,
        dark_energy=dark_energy,
    )


def _compute_Omega_photons(params: Parameters) -> Scalar:
    return _PHOTONS_PER_KELVIN4 * params.T_cmb**4 / params.h**2


def _compute_massive_neutrino_density(params: Parameters, one_plus_z: Values) -> Scalar:
    """Compute the density of three species of equal mass, over the critical density today.

    See Komatsu et al. 2011, arXiv:1001.4538, Eq. 24.
    """
    if is_fixed_at(params.m_nu, 0):
        return 0.0
    xp = get_array_module(params.m_nu, params.T_cmb, one_plus_z)
    temperature = EV_PER_KELVIN * NEUTRINO_TEMPERATURE * params.T_cmb * one_plus_z
    mass = xp.asarray(params.m_nu / _MASSIVE_SPECIES_COUNT / temperature)
    energy = xp.sum(xp.sqrt(_MOMENTA**2 + mass[..., None] ** 2) * _OCCUPATION, axis=-1)
    relativistic = (
        7 / 8 * _MASSIVE_SPECIES_COUNT * NEUTRINO_TEMPERATURE**4 * _compute_Omega_photons(params)
    )
    return (params.m_nu > 0) * relativistic * energy * one_plus_z**4
