"""Each feature of the theory as a function of five cosmological parameters, here and in its peers.

The small inputs are a notebook's. The large ones are 100,000 points of a curve, or ten times
LSST Y1's 55 spectra.
"""

from collections.abc import Callable
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import jax.numpy as jnp
import jax_cosmo as jc
import numpy as np
import pyccl as ccl
import timing  # noqa: F401
from pyccl import nl_pt

import limberjax as lj

import loops_reference  # isort: skip

CENTRE = {"Omega_m": 0.31, "Omega_b": 0.047, "h": 0.69, "n_s": 0.97, "sigma8": 0.78}
Z, ELL = np.linspace(0, 3.2, 350), np.geomspace(15, 2500, 20)
CAMB = {"halofit_version": "mead2020_feedback", "HMCode_logT_AGN": 7.7, "kmax": 100}


class Feature(NamedTuple):
    ours: Callable
    ccl: Callable
    jax_cosmo: Callable | None = None


def _ours(x, linear=None, **models):
    values = dict(zip(CENTRE, x, strict=True))
    return lj.Cosmology(**values, linear=linear or lj.EisensteinHu(), **models)


def _named(x):
    return {"Omega_c": x[0] - x[1], **dict(list(zip(CENTRE, x, strict=True))[1:])}


def _ccl(x, linear="eisenstein_hu", nonlinear="halofit", **settings):
    return ccl.Cosmology(
        **_named(x),
        transfer_function=linear,
        matter_power_spectrum=nonlinear,
        **settings,
    )


def _jax_cosmo(x):
    return jc.Cosmology(x[0] - x[1], *x[1:], Omega_k=0.0, w0=-1.0, wa=0.0)


def distances(large):
    z = np.random.default_rng(0).uniform(0.01, 3, 100_000 if large else 30)
    return Feature(
        lambda x: _ours(x).comoving_distance(z),
        lambda x: _ccl(x).comoving_radial_distance(1 / (1 + z)),
        lambda x: jc.background.radial_comoving_distance(_jax_cosmo(x), 1 / (1 + z)),
    )


def growth(large):
    z = np.random.default_rng(0).uniform(0.01, 3, 100_000 if large else 30)
    return Feature(
        lambda x: _ours(x).growth_factor(z),
        lambda x: _ccl(x).growth_factor(1 / (1 + z)),
        lambda x: jc.background.growth_factor(_jax_cosmo(x), jnp.array(1 / (1 + z))),
    )


def _power(large, models, ccl_models, jax_cosmo_power=None, **settings):
    k, z = np.geomspace(2e-4, 8, 1000 if large else 70), np.linspace(0, 2.5, 100 if large else 3)

    def in_jax_cosmo(x):
        return jax_cosmo_power(_jax_cosmo(x), k[:, None] / x[2], jnp.array(1 / (1 + z)))

    return Feature(
        lambda x: _ours(x, **models).power(k, z[:, None]),
        lambda x: _ccl(x, *ccl_models, **settings).nonlin_matter_power(k, 1 / (1 + z)),
        jax_cosmo_power and in_jax_cosmo,
    )


def variance(large):
    radius = np.geomspace(0.5, 60, 10_000 if large else 30)
    return Feature(lambda x: _ours(x).sigma(radius, 0.4), lambda x: _ccl(x).sigmaR(radius, 1 / 1.4))


def own_table(large):
    k, z = np.geomspace(1e-4, 60, 1000 if large else 150), np.linspace(0, 3, 100 if large else 8)
    table = np.asarray(_ours(list(CENTRE.values())).linear_power(k, z[:, None]))

    def theirs(x):
        given = {"a": 1 / (1 + z[::-1]), "k": k, "delta_matter:delta_matter": table[::-1]}
        cosmo = ccl.CosmologyCalculator(**_named(x), pk_linear=given, nonlinear_model="halofit")
        return cosmo.nonlin_matter_power(k, 1 / (1 + z))

    return Feature(lambda x: _ours(x, lj.TabulatedPower(k, z, table)).power(k, z[:, None]), theirs)


def _distributions(large):
    lenses, sources = (20, 13) if large else (2, 1)
    return (
        [lj.gaussian_nz(Z, mean, 0.05 * (1 + mean)) for mean in np.linspace(0.35, 1.3, lenses)],
        [lj.smail_nz(Z, z0, 3, 2.5) for z0 in np.linspace(0.5, 1.2, sources)],
    )


def _spectra(large, extras=False, cmb=False, limber_above=0):
    lenses, sources = _distributions(large)

    def ours(x):
        options = {"rsd": True, "magnification": 0.7} if extras else {}
        tracers = [lj.NumberCounts(Z, nz, 1.4, **options) for nz in lenses]
        tracers += [lj.WeakLensing(Z, nz, alignment=lj.NLA(0.6)) for nz in sources]
        tracers += [lj.CMBLensing(), lj.ISW()] if cmb else []
        return lj.angular_cl_matrix(_ours(x), tracers, ELL, limber_above=limber_above)

    def theirs(x):
        cosmo = _ccl(x)
        options = {"has_rsd": extras, "mag_bias": (Z, 0.7 + 0 * Z) if extras else None}
        tracers = [
            ccl.NumberCountsTracer(cosmo, dndz=(Z, nz), bias=(Z, 1.4 + 0 * Z), **options)
            for nz in lenses
        ] + [ccl.WeakLensingTracer(cosmo, dndz=(Z, nz), ia_bias=(Z, 0.6 + 0 * Z)) for nz in sources]
        tracers += [ccl.CMBLensingTracer(cosmo, z_source=1100), ccl.ISWTracer(cosmo)] if cmb else []
        pairs = combinations_with_replacement(tracers, 2)
        return [ccl.angular_cl(cosmo, *pair, ELL, l_limber=limber_above or -1) for pair in pairs]

    return Feature(ours, theirs)


def loops(large):
    lenses, sources = _distributions(large)
    bias, alignment = {"b1": 1.4, "b2": 0.3, "bs": -0.2}, {"a1": 0.6, "a2": -1.0, "a1delta": 0.4}
    calculator = nl_pt.EulerianPTCalculator(with_NC=True, with_IA=True)

    def ours(x):
        tracers = [lj.NumberCounts(Z, nz, lj.OneLoopBias(**bias)) for nz in lenses]
        tracers += [lj.WeakLensing(Z, nz, alignment=lj.TATT(**alignment)) for nz in sources]
        return lj.angular_cl_matrix(_ours(x), tracers, ELL)

    def theirs(x):
        cosmo = _ccl(x)
        calculator.update_ingredients(cosmo)
        parts = [loops_reference.lens(cosmo, Z, nz, **bias) for nz in lenses]
        parts += [loops_reference.source(cosmo, Z, nz, **alignment) for nz in sources]
        pairs = combinations_with_replacement(parts, 2)
        return [loops_reference.spectrum(cosmo, calculator, *pair, ELL) for pair in pairs]

    return Feature(ours, theirs)


def real_space(large):
    theta, nz = np.geomspace(1, 250, 1000 if large else 12), _distributions(False)[1][0]
    ell = np.unique(np.geomspace(2, 60_000, 250).round())

    def ours(x):
        source = lj.WeakLensing(Z, nz)
        return lj.correlation(_ours(x), source, source, theta, "xi_plus")

    def theirs(x):
        cosmo = _ccl(x)
        source = ccl.WeakLensingTracer(cosmo, dndz=(Z, nz))
        spectrum = ccl.angular_cl(cosmo, source, source, ell)
        return ccl.correlation(cosmo, ell=ell, C_ell=spectrum, theta=theta / 60, type="GG+")

    return Feature(ours, theirs)


FEATURES = {
    "distances": distances,
    "growth": growth,
    "Eisenstein-Hu": partial(
        _power,
        models={"nonlinear": None},
        ccl_models=("eisenstein_hu", "linear"),
        jax_cosmo_power=jc.power.linear_matter_power,
    ),
    "Halofit": partial(_power, models={}, ccl_models=()),
    "baryons": partial(
        _power,
        models={"nonlinear": lj.SchneiderTeyssier(lj.Halofit())},
        ccl_models=(),
        baryonic_effects=ccl.BaryonsSchneider15(),
    ),
    "sigma(R)": variance,
    "own table": own_table,
    "CAMB": partial(
        _power,
        models={"linear": lj.CAMB(k_max=10), "nonlinear": None},
        ccl_models=("boltzmann_camb", "linear"),
    ),
    "emulator": partial(
        _power,
        models={"linear": lj.Emulator(), "nonlinear": None},
        ccl_models=("boltzmann_camb", "linear"),
    ),
    "HMcode": partial(
        _power,
        models={"linear": lj.Emulator(), "nonlinear": lj.HMcode(CAMB["HMCode_logT_AGN"])},
        ccl_models=("boltzmann_camb", "camb"),
        extra_parameters={"camb": CAMB},
    ),
    "Limber": _spectra,
    "RSD and magnification": partial(_spectra, extras=True),
    "CMB lensing and ISW": partial(_spectra, cmb=True),
    "beyond Limber": partial(_spectra, limber_above=100),
    "loops": loops,
    "real space": real_space,
}
