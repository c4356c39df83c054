"""An analysis as a likelihood for Cobaya."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.analysis import Analysis
from limberjax.errors import InputError, make_missing_extra_error

try:
    from cobaya.likelihood import Likelihood
except ImportError as error:
    raise make_missing_extra_error("Cobaya", "cobaya") from error

from limberjax.interop.cobaya_binding import (
    BoundAnalysis,
    bind_analysis,
    is_H0_computed,
    load_limber_analysis,
)
from limberjax.interop.cobaya_defaults import build_defaults
from limberjax.interop.cobaya_names import THETA_NAMES, list_input_names


class CobayaLikelihood(Likelihood):
    """The log-likelihood of a limberjax config. It needs no theory code.

    In Cobaya's input, write `likelihood: {limberjax.CobayaLikelihood: {config: FILE}}`. The
    config's `parameters` are defaults: an entry of Cobaya's `params` replaces the one for the same
    quantity, under any of its names.

    Attributes:
        config: The path of the config.
        derived_by: The name of the likelihood that computes each derived parameter. It is set
            automatically.
    """

    config: str | None = None
    derived_by: dict[str, str | None] | None = None
    prior: dict[str, str]  # Declared so that Cobaya accepts it in the input of a resumed run.

    @classmethod
    def get_modified_defaults(
        cls, defaults: dict[str, Any], input_options: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Add the config's parameters and priors to Cobaya's defaults."""
        if not input_options.get("config"):
            return defaults
        return defaults | build_defaults(CobayaLikelihood, input_options["config"])

    @property
    def analysis(self) -> Analysis:
        """The analysis, in the parameters of Cobaya's model."""
        return self._bound.analysis

    def initialize(self) -> None:
        """Read the config and its data."""
        if not self.config:
            raise InputError("The likelihood needs the option config: a limberjax YAML file.")
        self._template = load_limber_analysis(self.config)
        # Cobaya assigns an output to each component that lists it here, and allows only one.
        self.params = {
            name: {"derived": True}
            for name, owner in (self.derived_by or {}).items()
            if owner in (None, self.get_name())
        }

    def get_can_support_params(self) -> list[str]:
        """List the names that Cobaya may pass."""
        return [*list_input_names(self._template), *THETA_NAMES]

    def initialize_with_params(self) -> None:
        """Clear `params`, since Cobaya would require those of them that it has not assigned."""
        self.params = {}

    def get_requirements(self) -> list[str]:
        """Require H0 from the theory code if Cobaya samples an angular scale in its place."""
        return ["H0"] if is_H0_computed(self.input_params) else []

    def initialize_with_provider(self, provider: Any) -> None:
        """Set the analysis up for the parameters and priors of Cobaya's model, and check them."""
        if self.provider is None:
            self._bound = bind_analysis(str(self.config), self._template, provider.model, self)
        super().initialize_with_provider(provider)

    def logp(self, _derived: dict[str, float] | None = None, **params: float) -> float:
        """Compute the log-likelihood; -inf outside a constraint or at an unphysical point."""
        vector = np.array([params[name] for name in self._bound.cobaya_names], dtype=float)
        log_likelihood, *derived = np.asarray(self._compute_outputs(vector)).tolist()
        if _derived is not None:
            _derived.update(zip(self._output_names, derived, strict=True))
        return log_likelihood

    @cached_property
    def _bound(self) -> BoundAnalysis:
        """Outside a Cobaya model, the config's own parameters apply."""
        analysis = Analysis.from_file(str(self.config))
        return BoundAnalysis(analysis, analysis.parameter_names)

    @cached_property
    def _output_names(self) -> list[str]:
        if self.provider is None:
            return self.analysis.derived_names
        return [name for name in self.output_params if name in (self.derived_by or {})]

    @cached_property
    def _compute_outputs(self) -> Callable[[np.ndarray], jax.Array]:
        analysis, names = self.analysis, self._output_names

        @jax.jit
        def compute_outputs(vector: jax.Array) -> jax.Array:
            values = analysis.space.build_values(vector)
            derived = (values[name] for name in names)
            return jnp.array([analysis.log_likelihood_of_vector(vector), *derived])

        return compute_outputs
