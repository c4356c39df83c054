"""Checks that a config has the models that its likelihoods read, and frees nothing unread."""

from collections.abc import Sequence

from limberjax.config.cosmology_builder import CosmologyBuilder
from limberjax.config.model_config import ModelConfig
from limberjax.cosmology import Cosmology
from limberjax.cosmology_tables import expand_reads
from limberjax.errors import InputError
from limberjax.likelihoods.part import LikelihoodPart
from limberjax.numerics.arrays import is_fixed_at
from limberjax.parameters.space import ParameterSpace
from limberjax.registry.choice import get_model_name


def check_unread_parameters(
    config: ModelConfig,
    space: ParameterSpace,
    builder: CosmologyBuilder,
    parts: Sequence[LikelihoodPart],
    cosmology: Cosmology,
) -> None:
    """Reject the models that no part reads, and the free parameters that none constrains.

    Args:
        config: The `model` section.
        space: The finalised parameter space.
        builder: The builder that declared the cosmology's parameters.
        parts: The likelihoods, after `find_reads`.
        cosmology: The config's cosmology, with its free parameters traced.
    """
    direct_reads = frozenset().union(*(part.reads for part in parts))
    reads, stated = expand_reads(direct_reads), builder.stated_names
    labels = ", ".join(part.label for part in parts)
    _check_table_parameters(config, space, stated, "linear" in reads)
    # halofit passes because it is the default, which every resolved config states.
    for key, quantity in [
        ("nonlinear", "nonlinear"),
        ("baryons", "nonlinear"),
        ("growth", "growth"),
    ]:
        name = get_model_name(getattr(config, key))
        if quantity not in reads and name not in ("halofit", "none", "ode"):
            subject = "growth" if quantity == "growth" else "non-linear spectrum"
            raise InputError(
                f"model.{key} is {name}, but no likelihood ({labels}) reads the {subject}. "
                f"Remove model.{key} and its parameters."
            )
    if "linear" in reads or ("sigma8" in reads and "A_s" in stated):
        return

    unread = {"Omega_b", "n_s"}
    if "sigma8" not in reads:
        unread |= {"sigma8", "A_s"}
    if not may_read_linear_model(cosmology, reads):
        unread |= set(builder.parameter_names["linear"])
    if not direct_reads:
        unread |= set(stated)
    growth = cosmology.growth
    if "background" not in direct_reads and growth and not growth.depends_on_background:
        unread |= set(stated) - {"sigma8"}
    unread = unread.difference(*(part.parameter_reads for part in parts))
    space.require_constrained(
        sorted(unread), f"in this model no likelihood ({labels}) depends on it"
    )


def may_read_linear_model(cosmology: Cosmology, reads: frozenset[str]) -> bool:
    """Test whether the expanded `reads` need the linear spectrum at any value of a traced m_nu."""
    is_separable = is_fixed_at(cosmology.linear.has_scale_dependent_growth(cosmology.params), False)
    needs_spectrum = cosmology.params.sigma8 is None or not is_separable
    return "linear" in reads or ("sigma8" in reads and needs_spectrum)


def _check_table_parameters(
    config: ModelConfig, space: ParameterSpace, stated: Sequence[str], reads_spectrum: bool
) -> None:
    """Reject free parameters that a table of P(k, z) ignores, unless geometry alone is meant."""
    if config.geometry_only and not (config.has_power_table and reads_spectrum):
        raise InputError(
            "model.geometry_only applies only to data that read a spectrum, with a table of "
            "P(k, z) as model.linear. Remove it."
        )
    if not config.has_power_table:
        return
    if "A_s" in stated:
        raise InputError("A table of P(k, z) does not read A_s. To rescale it, give sigma8.")
    reason = "a table of P(k, z) does not respond to it"
    space.require_fixed(("Omega_b", "n_s"), reason)
    if not config.geometry_only:
        if reads_spectrum:
            reason += (
                ". Fix it at the table's value, or set model.geometry_only: true to vary "
                "distances and kernels while the table stays fixed"
            )
        space.require_fixed([name for name in stated if name != "sigma8"], reason)
