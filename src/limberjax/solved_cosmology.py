"""`SolvedCosmology`: the range-checked methods of a cosmology, on tables that are solved once."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from limberjax.background.expansion import build_cdm_limit
from limberjax.background.solution import Z_MAX, build_curvature_limits
from limberjax.cosmology_tables import CosmologyTables, Reads, expand_reads
from limberjax.diagnostics import find_nan_cause, has_concrete_nan
from limberjax.errors import InputError
from limberjax.numerics.arrays import Values, is_concrete, mask_with_nan, to_float_array
from limberjax.power.linear import LinearModel
from limberjax.power.nonlinear import NonlinearModel
from limberjax.validity import Limit, check_limits, is_within_limits

_ARGUMENT_RANGES = {
    "z": (0.0, Z_MAX),
    "k": (1e-10, 1e10),
    "radius": (1e-2, 1e3),
    "distance": (0.0, np.inf),
}

_Quantity: TypeAlias = Callable[..., jax.Array]
"""An unchecked function of a `CosmologyTables` and of arguments in `_ARGUMENT_RANGES`."""


@dataclass(frozen=True, eq=False)
class SolvedCosmology(CosmologyTables):
    """A `Cosmology` whose tables are solved once and shared by all calls: see `Cosmology.solve`.

    It has the methods of `Cosmology`, with the same units and range checks, and `angular_cl`,
    `correlation` and `biased_power` accept it. `params` holds the cosmological parameters.

    Use it only within the traced function that solved it. An inner `scan`, `cond` or `jit` may
    close over it. If it is passed to one as an argument, the tables are solved again there.
    """

    def replace(self, **changes: Any) -> "SolvedCosmology":
        """Solve a copy with changed parameters or models, for the same `reads`."""
        return self.cosmology.replace(**changes).solve(self.reads)

    def hubble(self, z: ArrayLike) -> jax.Array:
        """H(z) in km/s/Mpc."""
        return self._evaluate(_compute_hubble, "background", z=z)

    def comoving_distance(self, z: ArrayLike) -> jax.Array:
        """The radial comoving distance in Mpc."""
        return self._evaluate(_compute_comoving_distance, "background", z=z)

    def transverse_comoving_distance(self, z: ArrayLike) -> jax.Array:
        """The comoving angular-diameter distance in Mpc."""
        return self._evaluate(_compute_transverse_distance, "background", z=z)

    def angular_diameter_distance(self, z: ArrayLike) -> jax.Array:
        """The angular-diameter distance in Mpc."""
        return self._evaluate(_compute_angular_diameter_distance, "background", z=z)

    def luminosity_distance(self, z: ArrayLike) -> jax.Array:
        """The luminosity distance in Mpc."""
        return self._evaluate(_compute_luminosity_distance, "background", z=z)

    def redshift_at_distance(self, distance: ArrayLike) -> jax.Array:
        """The redshift at a radial comoving distance in Mpc."""
        return self._evaluate(_compute_redshift, "background", distance=distance)

    def growth_factor(self, z: ArrayLike) -> jax.Array:
        """The scale-independent D(z)."""
        return self._evaluate(CosmologyTables.compute_growth_factor, "growth", z=z)

    def growth_rate(self, z: ArrayLike) -> jax.Array:
        """f = dln D / dln a."""
        return self._evaluate(CosmologyTables.compute_growth_rate, "growth", z=z)

    def sigma8(self, z: ArrayLike = 0.0) -> jax.Array:
        """The linear rms overdensity of total matter in spheres of 8 Mpc/h."""
        return self._fix_scale_dependence()._evaluate(CosmologyTables.compute_sigma8, "sigma8", z=z)

    def fsigma8(self, z: ArrayLike) -> jax.Array:
        """dsigma8 / dln a of total matter."""
        quantity = CosmologyTables.compute_fsigma8
        return self._fix_scale_dependence()._evaluate(quantity, "sigma8", z=z)

    def sigma(self, radius: ArrayLike, z: ArrayLike = 0.0) -> jax.Array:
        """The linear rms overdensity in spheres of a radius in Mpc."""
        return self._evaluate(_compute_sigma, "linear", radius=radius, z=z)

    def linear_power(self, k: ArrayLike, z: ArrayLike = 0.0, *, cold: bool = False) -> jax.Array:
        """The linear spectrum in Mpc^3 at wavenumbers in 1/Mpc; if `cold`, without neutrinos."""
        quantity = _compute_cold_power if cold else _compute_linear_power
        return self._evaluate(quantity, "linear", k=k, z=z)

    def power(self, k: ArrayLike, z: ArrayLike = 0.0) -> jax.Array:
        """The matter spectrum in Mpc^3 with the non-linear model, at wavenumbers in 1/Mpc."""
        return self._evaluate(_compute_power, "nonlinear", k=k, z=z)

    @property
    def spectrum_models(self) -> list[LinearModel | NonlinearModel]:
        """The linear model, and the non-linear model if there is one."""
        models = (self.cosmology.linear, self.cosmology.nonlinear)
        return [model for model in models if model is not None]

    def enforce_limits(self, spectrum: bool = True) -> None:
        """Raise `InputError` if a concrete parameter is out of range; see `is_valid`."""
        for owner, limits in self.collect_limits("nonlinear" if spectrum else "growth"):
            check_limits(limits, owner)

    def is_valid(self, spectrum: bool = True) -> jax.Array:
        """Whether the parameters are in range; with `spectrum`, for `spectrum_models` too."""
        groups = self.collect_limits("nonlinear" if spectrum else "growth")
        return is_within_limits(limit for _, limits in groups for limit in limits)

    def collect_limits(self, reads: Reads) -> Iterator[tuple[str, list[Limit]]]:
        """Yield the limits that apply to `reads`, in groups with the name of their model.

        The name is "limberjax" for the limits of the background.
        """
        names, params, cosmology = expand_reads(reads), self.params, self.cosmology
        yield "limberjax", params.limits()
        yield "limberjax", [build_cdm_limit(params)]
        yield "limberjax", build_curvature_limits(params, self.accuracy)
        if cosmology.growth is not None:
            yield type(cosmology.growth).__name__, cosmology.growth.limits()
        if self._uses_linear_model(names):
            yield type(cosmology.linear).__name__, cosmology.linear.limits(params)
        if "nonlinear" in names and cosmology.nonlinear is not None:
            yield type(cosmology.nonlinear).__name__, cosmology.nonlinear.limits(params)

    def _fix_scale_dependence(self) -> "SolvedCosmology":
        """Keep a concrete `has_scale_dependent_growth` static, so that one branch is compiled."""
        is_dependent = self._has_scale_dependent_growth
        if not is_concrete(is_dependent):
            return self
        return replace(self, known_scale_dependence=bool(is_dependent))

    def _collect_method_limits(
        self, reads: str, arguments: dict[str, Values]
    ) -> list[tuple[str, list[Limit]]]:
        if reads == "sigma8" and not self.sigma8_needs_spectrum:
            reads = "growth"
        limits = [Limit(name, value, *_ARGUMENT_RANGES[name]) for name, value in arguments.items()]
        return [("limberjax", limits), *self.collect_limits(reads)]

    def _evaluate(self, quantity: _Quantity, reads: str, **arguments: ArrayLike) -> jax.Array:
        """Evaluate `quantity`. A concrete value out of range raises, and a traced one gives NaN."""
        self._require_declared(reads)
        values = {name: to_float_array(name, value) for name, value in arguments.items()}
        for owner, limits in self._collect_method_limits(reads, values):
            check_limits(limits, owner)
        # Without tables, solving and evaluating are compiled as one program.
        evaluate = _evaluate_compiled if self._background is None else _evaluate_masked
        result = evaluate(quantity, reads, self, values)
        if has_concrete_nan(result):
            raise InputError(self._describe_nan(quantity, reads, values))
        return result

    def _describe_nan(self, quantity: _Quantity, reads: str, values: dict[str, Values]) -> str:
        # Traced with concrete arguments, a model raises for the limit that they violate.
        jax.eval_shape(lambda: quantity(self.solve(reads), **values))
        z, k = (np.asarray(values[name]) if name in values else None for name in ("z", "k"))
        if reads == "sigma8":
            reads = "linear" if self.sigma8_needs_spectrum else "growth"
        cause = find_nan_cause(self.cosmology, z, k, reads, is_projection=False)
        if cause is None and "distance" in values:
            cause = (
                f"distance = {values['distance'].max():g} Mpc is at a redshift beyond {Z_MAX:g}, "
                f"whose distance is {self.comoving_distance(Z_MAX):g} Mpc."
            )
        return cause or f"{type(self.cosmology.linear).__name__} gives NaN for this quantity."


# The tables hold closures, so they stay behind when JAX flattens a `SolvedCosmology`.
jax.tree_util.register_pytree_node(
    SolvedCosmology,
    lambda solved: ([solved.cosmology], (solved.reads, solved.known_scale_dependence)),
    lambda static, children: SolvedCosmology(children[0], *static),
)


def _evaluate_masked(
    quantity: _Quantity, reads: str, cosmology: SolvedCosmology, arguments: dict[str, Values]
) -> jax.Array:
    groups = cosmology._collect_method_limits(reads, arguments)
    traced = [limit for _, limits in groups for limit in limits if not is_concrete(limit.value)]
    result = quantity(cosmology.solve(reads), **arguments)
    return mask_with_nan(is_within_limits(traced), result) if traced else result


_evaluate_compiled = jax.jit(_evaluate_masked, static_argnums=(0, 1))


def _compute_hubble(tables: CosmologyTables, z: Values) -> jax.Array:
    return tables.background.hubble(z)


def _compute_comoving_distance(tables: CosmologyTables, z: Values) -> jax.Array:
    return tables.background.comoving_distance(z)


def _compute_transverse_distance(tables: CosmologyTables, z: Values) -> jax.Array:
    return tables.background.compute_transverse_distance(_compute_comoving_distance(tables, z))


def _compute_angular_diameter_distance(tables: CosmologyTables, z: Values) -> jax.Array:
    return _compute_transverse_distance(tables, z) / (1 + z)


def _compute_luminosity_distance(tables: CosmologyTables, z: Values) -> jax.Array:
    return _compute_transverse_distance(tables, z) * (1 + z)


def _compute_redshift(tables: CosmologyTables, distance: Values) -> jax.Array:
    max_distance = tables.background.comoving_distance(np.asarray(Z_MAX))
    return mask_with_nan(distance <= max_distance, tables.background.compute_redshift(distance))


def _compute_sigma(tables: CosmologyTables, radius: Values, z: Values) -> jax.Array:
    return jnp.sqrt(tables.linear.variance(radius, z))


def _compute_linear_power(tables: CosmologyTables, k: Values, z: Values) -> jax.Array:
    return jnp.exp(tables.linear.ln_power(jnp.log(k), z))


def _compute_cold_power(tables: CosmologyTables, k: Values, z: Values) -> jax.Array:
    return jnp.exp(tables.linear.cold().ln_power(jnp.log(k), z))


def _compute_power(tables: CosmologyTables, k: Values, z: Values) -> jax.Array:
    return jnp.exp(tables.compute_ln_power(jnp.log(k), z))
