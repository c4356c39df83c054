"""The three-dimensional spectra that one-loop bias and TATT project."""

from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from limberjax.cosmology import AnyCosmology
from limberjax.errors import InputError
from limberjax.numerics.arrays import mask_with_nan, to_float_array
from limberjax.projection.perturbation_theory import (
    compute_perturbation_spectra,
    compute_second_order_products,
    compute_term_growth,
    select_terms,
)
from limberjax.tracers.line_of_sight import evaluate_line_of_sight
from limberjax.tracers.perturbation_theory import TATT, OneLoopBias

FieldModel: TypeAlias = OneLoopBias | TATT | None


def biased_power(
    cosmology: AnyCosmology,
    first: FieldModel,
    second: FieldModel,
    k: ArrayLike,
    z: ArrayLike = 0.0,
    *,
    b_modes: bool = False,
) -> jax.Array:
    """The spectrum in Mpc^3 of two fields, at wavenumbers in 1/Mpc. `k` and `z` broadcast.

    Each field is a `OneLoopBias`, a `TATT` (its E-mode, or with `b_modes` its B-mode), or None for
    the matter. This is CCL's `EulerianPTCalculator.get_biased_pk2d`.
    """
    for model in (first, second):
        if not isinstance(model, FieldModel):
            raise InputError(f"Expected OneLoopBias, TATT or None, not {type(model).__name__}.")
        if b_modes and not isinstance(model, TATT):
            raise InputError("Only TATT has B-modes, so both fields must be TATT.")
    matter = cosmology.power(k, z)
    k, z = to_float_array("k", k), to_float_array("z", z)
    return _compute_biased_power(cosmology, first, second, k, z, matter, bool(b_modes))


@partial(jax.jit, static_argnums=6)
def _compute_biased_power(
    cosmology: AnyCosmology,
    first: FieldModel,
    second: FieldModel,
    k: jax.Array,
    z: jax.Array,
    matter: jax.Array,
    b_modes: bool,
) -> jax.Array:
    solved = cosmology.solve("linear")
    ln_k, z = (jnp.broadcast_to(x, matter.shape).ravel() for x in (jnp.log(k), z))
    sight, power = evaluate_line_of_sight(solved, z), matter.ravel()
    growth = sight.growth_factor
    models = (first, second)
    linear = [model.linear(sight) if model else 1.0 for model in models]
    terms = {index: model.loops() for index, model in enumerate(models) if model}
    amplitudes = {index: model_terms(sight) for index, model_terms in terms.items()}
    total = linear[0] * linear[1] * power
    for kind in dict.fromkeys(map(type, terms.values())):
        indices = [index for index in terms if type(terms[index]) is kind]
        selection = select_terms(kind, indices, ((0, 1),))
        (spectra,) = compute_perturbation_spectra(solved, (kind,), ln_k, power, growth**2)
        for _, index, other in selection.matter_cross:
            if selection.couples_to_alignment or not isinstance(models[other], TATT):
                weights = amplitudes[index] * compute_term_growth(kind, growth)
                total += linear[other] * (weights * spectra.matter_cross).sum(axis=0)
        for _, *pair in selection.second_order:
            scaled = (list(amplitudes[index] * growth) for index in pair)
            weights = jnp.stack(compute_second_order_products(*scaled))
            if b_modes:
                total = mask_with_nan(~jnp.isnan(power), (weights * spectra.b_modes).sum(axis=0))
            else:
                total += (weights * spectra.second_order_pairs).sum(axis=0)
    return total.reshape(matter.shape)
