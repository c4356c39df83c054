"""`Cosmology`: the parameters and the chosen models, as one immutable pytree."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import fields
from typing import Any, Self, TypeAlias

import equinox as eqx
import jax
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.growth import GrowthModel
from limberjax.background.parameters import DEFAULT_PARAMETERS, PLANCK18, Parameters
from limberjax.background.tabulated import TabulatedExpansion
from limberjax.cosmology_tables import (
    PROVISIONAL_A_S,
    READS,
    Reads,
    UndeclaredReadError,
    expand_reads,
)
from limberjax.diagnostics import find_nan_cause, has_concrete_nan
from limberjax.errors import InputError, make_unknown_name_error
from limberjax.numerics.arrays import (
    ArrayT,
    Values,
    to_float_scalar,
)
from limberjax.power.emulator import Emulator
from limberjax.power.halofit import Halofit
from limberjax.power.linear import LinearModel
from limberjax.power.nonlinear import NonlinearModel
from limberjax.solved_cosmology import SolvedCosmology
from limberjax.validity import Limit, check_limits

PARAMETER_NAMES = tuple(field.name for field in fields(Parameters))
ACCURACY_RANGE = (0.5, 8.0)

_SETTINGS = ("linear", "nonlinear", "growth", "expansion", "accuracy")
_DEFAULT_LINEAR = Emulator()
_DEFAULT_NONLINEAR = Halofit()


class Cosmology(eqx.Module):
    """A cosmological model, in CCL's conventions: Mpc without factors of h, and redshift.

    Every method broadcasts its arguments and works under `jit`, `vmap` and differentiation.
    Outside a model's range it raises `InputError`, or gives NaN if the value is traced.

    Args:
        Omega_m: CDM, baryons and massive neutrinos today, over the critical density.
        Omega_b: Baryons today, over the critical density.
        h: H0 in units of 100 km/s/Mpc.
        n_s: The primordial spectral index.
        sigma8: The linear rms overdensity in 8 Mpc/h spheres; 0.81 unless `A_s` is given.
        A_s: The primordial amplitude at 0.05/Mpc, in place of `sigma8`.
        w0, wa: Dark energy's equation of state, w(a) = w0 + wa (1 - a).
        Omega_k: Curvature; positive is open.
        m_nu: The sum of three equal neutrino masses, in eV.
        N_eff: The effective number of neutrino species.
        T_cmb: The CMB temperature in kelvin.
        linear: The linear spectrum; by default the emulator of CAMB.
        nonlinear: Its non-linear correction, or None for linear theory.
        growth: A growth history in place of General Relativity's.
        expansion: A table of H(z) in place of the Friedmann equation.
        accuracy: Multiplies the size of every grid.
    """

    params: Parameters
    linear: LinearModel
    nonlinear: NonlinearModel | None
    growth: GrowthModel | None
    expansion: TabulatedExpansion | None
    accuracy: float = eqx.field(static=True)

    def __init__(
        self,
        *,
        Omega_m: ArrayLike = DEFAULT_PARAMETERS["Omega_m"],
        Omega_b: ArrayLike = DEFAULT_PARAMETERS["Omega_b"],
        h: ArrayLike = DEFAULT_PARAMETERS["h"],
        n_s: ArrayLike = DEFAULT_PARAMETERS["n_s"],
        sigma8: ArrayLike | None = None,
        A_s: ArrayLike | None = None,
        w0: ArrayLike = DEFAULT_PARAMETERS["w0"],
        wa: ArrayLike = DEFAULT_PARAMETERS["wa"],
        Omega_k: ArrayLike = DEFAULT_PARAMETERS["Omega_k"],
        m_nu: ArrayLike = DEFAULT_PARAMETERS["m_nu"],
        N_eff: ArrayLike = DEFAULT_PARAMETERS["N_eff"],
        T_cmb: ArrayLike = DEFAULT_PARAMETERS["T_cmb"],
        linear: LinearModel = _DEFAULT_LINEAR,
        nonlinear: NonlinearModel | None = _DEFAULT_NONLINEAR,
        growth: GrowthModel | None = None,
        expansion: TabulatedExpansion | None = None,
        accuracy: float = 1.0,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            if name == "Omega_c":
                raise InputError("Give Omega_m (CDM + baryons + neutrinos) in place of Omega_c.")
            raise make_unknown_name_error("parameter", name, PARAMETER_NAMES + _SETTINGS)
        if sigma8 is not None and A_s is not None:
            raise InputError("Both sigma8 and A_s set the amplitude: give only one.")
        self.linear = _validate_model("linear", linear, LinearModel, "EisensteinHu()")
        if sigma8 is None and A_s is None:
            if linear.own_amplitude:
                A_s = PROVISIONAL_A_S
            else:
                sigma8 = DEFAULT_PARAMETERS["sigma8"]
        given = (Omega_m, Omega_b, h, n_s, sigma8, A_s, w0, wa, Omega_k, m_nu, N_eff, T_cmb)
        values: list[Any] = [
            None if value is None and name in ("sigma8", "A_s") else to_float_scalar(name, value)
            for name, value in zip(PARAMETER_NAMES, given, strict=True)
        ]
        self.params = Parameters(*values)
        self.nonlinear = nonlinear and _validate_model(
            "nonlinear", nonlinear, NonlinearModel, "Halofit()"
        )
        self.growth = growth and _validate_model("growth", growth, GrowthModel, "GrowthFunction(f)")
        self.expansion = expansion and _validate_model(
            "expansion", expansion, TabulatedExpansion, "TabulatedExpansion(z, hubble)"
        )
        self.accuracy = float(accuracy)
        check_limits([Limit("accuracy", self.accuracy, *ACCURACY_RANGE)], "limberjax")
        self.enforce_limits(spectrum=False)

    @classmethod
    def planck18(cls, **changes: Any) -> Self:
        """Planck 2018 (arXiv:1807.06209, Table 2, TT,TE,EE+lowE+lensing), with any changes.

        It has m_nu = 0.06 eV, so pass `m_nu=0` to use it with a fitting formula.
        """
        return cls(**_merge_arguments(PLANCK18, changes))

    def replace(self, **changes: Any) -> Self:
        """A copy with changed parameters or models. `A_s` and `sigma8` displace each other."""
        current = {name: getattr(self.params, name) for name in PARAMETER_NAMES}
        current |= {name: getattr(self, name) for name in _SETTINGS}
        return type(self)(**_merge_arguments(current, changes))

    def hubble(self, z: ArrayLike) -> jax.Array:
        """H(z) in km/s/Mpc."""
        return SolvedCosmology(self).hubble(z)

    def comoving_distance(self, z: ArrayLike) -> jax.Array:
        """The radial comoving distance in Mpc."""
        return SolvedCosmology(self).comoving_distance(z)

    def transverse_comoving_distance(self, z: ArrayLike) -> jax.Array:
        """The comoving angular-diameter distance in Mpc."""
        return SolvedCosmology(self).transverse_comoving_distance(z)

    def angular_diameter_distance(self, z: ArrayLike) -> jax.Array:
        """The angular-diameter distance in Mpc."""
        return SolvedCosmology(self).angular_diameter_distance(z)

    def luminosity_distance(self, z: ArrayLike) -> jax.Array:
        """The luminosity distance in Mpc."""
        return SolvedCosmology(self).luminosity_distance(z)

    def redshift_at_distance(self, distance: ArrayLike) -> jax.Array:
        """The redshift at a radial comoving distance in Mpc."""
        return SolvedCosmology(self).redshift_at_distance(distance)

    def growth_factor(self, z: ArrayLike) -> jax.Array:
        """The scale-independent D(z). D(0) is 1 unless a growth model says otherwise."""
        return SolvedCosmology(self).growth_factor(z)

    def growth_rate(self, z: ArrayLike) -> jax.Array:
        """f = dln D / dln a."""
        return SolvedCosmology(self).growth_rate(z)

    def sigma8(self, z: ArrayLike = 0.0) -> jax.Array:
        """The linear rms overdensity of total matter in spheres of 8 Mpc/h.

        With scale-dependent growth, as from massive neutrinos, it is `sigma(8 / h, z)`. Otherwise
        it is sigma8 D(z).
        """
        return SolvedCosmology(self).sigma8(z)

    def fsigma8(self, z: ArrayLike) -> jax.Array:
        """dsigma8 / dln a of total matter: f(z) sigma8 D(z) if growth is scale-independent."""
        return SolvedCosmology(self).fsigma8(z)

    def sigma(self, radius: ArrayLike, z: ArrayLike = 0.0) -> jax.Array:
        """The linear rms overdensity in spheres of a radius in Mpc."""
        return SolvedCosmology(self).sigma(radius, z)

    def linear_power(self, k: ArrayLike, z: ArrayLike = 0.0, *, cold: bool = False) -> jax.Array:
        """The linear spectrum in Mpc^3 at wavenumbers in 1/Mpc; if `cold`, without neutrinos."""
        return SolvedCosmology(self).linear_power(k, z, cold=cold)

    def power(self, k: ArrayLike, z: ArrayLike = 0.0) -> jax.Array:
        """The matter spectrum in Mpc^3 with the non-linear model, at wavenumbers in 1/Mpc."""
        return SolvedCosmology(self).power(k, z)

    def solve(self, reads: Reads | None = None) -> SolvedCosmology:
        """Solve the models once, for many calls inside one traced function.

        Args:
            reads: What will be read: one or several of "background" (H and distances), "growth",
                "sigma8" (with `fsigma8`), "linear" (with `sigma`) and "nonlinear". Each includes
                those before it. Only that is solved, and reading more raises `InputError`. With
                None anything may be read, but the linear spectrum is solved again at each call.
        """
        declared = None if reads is None else expand_reads(reads)
        return SolvedCosmology(self, declared).solve(declared)

    @property
    def sigma8_needs_spectrum(self) -> bool:
        """Whether `sigma8` and `fsigma8` are known to read the linear spectrum, and its range.

        If that depends on a traced `m_nu`, the linear model applies its own limits.
        """
        return SolvedCosmology(self).sigma8_needs_spectrum

    @property
    def spectrum_models(self) -> list[LinearModel | NonlinearModel]:
        """The linear model, and the non-linear model if there is one."""
        return SolvedCosmology(self).spectrum_models

    def enforce_limits(self, spectrum: bool = True) -> None:
        """Raise `InputError` if a concrete parameter is out of range; see `is_valid`."""
        SolvedCosmology(self).enforce_limits(spectrum)

    def is_valid(self, spectrum: bool = True) -> jax.Array:
        """Whether the parameters are in range; with `spectrum`, for `spectrum_models` too."""
        return SolvedCosmology(self).is_valid(spectrum)

    def collect_limits(self, reads: Reads) -> Iterator[tuple[str, list[Limit]]]:
        """Yield the limits that apply to `reads`, in groups with the name of their model.

        `reads` is as in `solve`. The name is "limberjax" for the limits of the background.
        """
        return SolvedCosmology(self).collect_limits(reads)


AnyCosmology: TypeAlias = Cosmology | SolvedCosmology


def detect_reads(
    cosmology: Cosmology, function: Callable[[SolvedCosmology], Any]
) -> frozenset[str]:
    """Find the fewest `reads` with which `function` traces. Nothing is compiled.

    The result includes "linear" if `function` reads "sigma8" and `cosmology` needs the spectrum
    for that.
    """
    for name in READS[:-1]:
        if name == "sigma8" and cosmology.sigma8_needs_spectrum:
            continue
        with suppress(UndeclaredReadError):
            jax.eval_shape(lambda name=name: function(cosmology.solve(name)))
            return expand_reads(name)
    return expand_reads(READS)


def raise_if_nan(result: ArrayT, cosmology: AnyCosmology, z: Values | None) -> ArrayT:
    """Return a projection's `result`, or raise with the cause if it is concrete and has a NaN.

    Args:
        result: Angular spectra, or values derived from them.
        cosmology: The cosmology from which they were computed.
        z: The redshifts at which the projection read the cosmology, or None if unknown.
    """
    if not has_concrete_nan(result):
        return result
    if isinstance(cosmology, SolvedCosmology):
        cosmology = cosmology.cosmology
    z = None if z is None else np.asarray(z)
    raise InputError(
        find_nan_cause(cosmology, z, None, "nonlinear", is_projection=True)
        or "A tracer's kernel is NaN: its photo-z shift or stretch moves the n(z) out of range, or "
        "a function for its bias, intrinsic alignment or kernel returns NaN."
    )


def _validate_model(name: str, model: Any, base_class: type, example: str) -> Any:
    if not isinstance(model, base_class):
        raise InputError(f"{name} must be a model object such as {example}, not {model!r}.")
    return model


def _merge_arguments(current: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    if "sigma8" in changes or "A_s" in changes:
        current = current | {"sigma8": None, "A_s": None}
    return current | changes
