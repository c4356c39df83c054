"""From a lens's options and parameters to its bias model."""

from limberjax.errors import InputError
from limberjax.likelihoods.two_point.distributions import read_two_columns
from limberjax.likelihoods.two_point.tracer_config import TableConfig, TracerConfig
from limberjax.parameters.space import ParameterSpace
from limberjax.registry.binding import get_builder
from limberjax.registry.builder import ModelFactory, ParameterScope
from limberjax.registry.choice import get_model_name
from limberjax.tracers.perturbation_theory import OneLoopBias


def bind_linear_bias(tracer: str, config: TracerConfig, space: ParameterSpace) -> ModelFactory:
    """Declare the parameters of a lens's linear bias, each as `<tracer>_<name>`."""
    choice = config.bias or "constant"
    label = "a table" if isinstance(choice, TableConfig) else get_model_name(choice)
    scope = ParameterScope(space, f"tracers.{tracer}.bias ({label})", (f"{tracer}_",))
    if not isinstance(choice, TableConfig):
        return get_builder("bias", choice).bind(scope)
    amplitude = scope.declare("b")
    z, shape = read_two_columns(choice, "bias table")
    return lambda values: (z, values[amplitude] * shape)


def add_one_loop_terms(
    linear_bias: ModelFactory, config: TracerConfig, scope: ParameterScope
) -> ModelFactory:
    """Declare a lens's higher-order biases, and add them unless all are fixed at 0."""
    terms = ("b2", "bs", "b3nl", "bk2")
    names = {term: name for term in terms if (name := scope.declare_optional(term))}
    if config.coevolution:
        for term in sorted(names.keys() & {"bs", "b3nl"}):
            raise InputError(f"coevolution sets {names[term]}, so parameters cannot give it.")
    elif all(scope.space[name] == 0 for name in names.values()):
        return linear_bias
    build = OneLoopBias.coevolution if config.coevolution else OneLoopBias
    return lambda values: build(
        linear_bias(values), **{term: values[name] for term, name in names.items()}
    )
