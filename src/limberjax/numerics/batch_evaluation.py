"""Evaluation of a small traceable function on many vectors without compiling it.

Set-up must reject bad input before anything compiles. Model constructors accept only scalars, so a
batch of NumPy values cannot pass through them. Tracing them once gives a jaxpr, which NumPy runs.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import core

BLOCK_SIZE = 512
"""The number of vectors that are evaluated at once."""

_COMPILED_BATCH_SIZE = 32
_COLUMN_GATHER = jax.lax.GatherDimensionNumbers((0,), (1,), (1,))
_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr"}


def _broadcast_operand(x: Any, shape: Sequence[int], broadcast_dimensions: Any, **_: Any) -> Any:
    added_axes = tuple(axis for axis in range(len(shape)) if axis not in broadcast_dimensions)
    return np.broadcast_to(np.expand_dims(x, added_axes), shape)


def _contract_operands(left: Any, right: Any, dimension_numbers: Any, **_: Any) -> Any:
    (left_summed, right_summed), (left_batch, right_batch) = dimension_numbers
    left_axes = list(range(left.ndim))
    shared = dict(zip((*right_summed, *right_batch), (*left_summed, *left_batch), strict=True))
    right_axes = [shared.get(axis, left.ndim + axis) for axis in range(right.ndim)]
    free = [axis for axis in left_axes + right_axes if axis not in shared.values()]
    return np.einsum(left, left_axes, right, right_axes, [*left_batch, *free], optimize=True)


def _wrap_elementwise(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands, **_: function(*operands)


def _wrap_reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, **_: function(x, axis=tuple(axes))


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "exp", "log", "log1p", "sqrt", "square")},
    **{"sub": np.subtract, "mul": np.multiply, "neg": np.negative, "pow": np.power},
    **{"min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or},
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal, "is_finite": np.isfinite, "not": np.invert},
    "div": lambda x, y: (x / y).astype(x.dtype),
    "select_n": lambda index, *cases: np.choose(index, cases),
}
_PRIMITIVES: dict[str, Callable[..., Any]] = {
    **{name: _wrap_elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{f"reduce_{name}": _wrap_reduction(getattr(np, name)) for name in ("sum", "min", "max")},
    "broadcast_in_dim": _broadcast_operand,
    "dot_general": _contract_operands,
    "concatenate": lambda *operands, dimension: np.concatenate(operands, dimension),
    "convert_element_type": lambda x, new_dtype, **_: x.astype(new_dtype),
    "gather_columns": lambda x, indices, **_: np.take(x, indices[..., 0], axis=1, mode="clip"),
    "integer_pow": lambda x, y: x**y,
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(
        range(x.ndim) if dimensions is None else dimensions
    ).reshape(new_sizes),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "split": lambda x, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "squeeze": lambda x, dimensions: np.squeeze(x, tuple(dimensions)),
    "stack": lambda *operands, axis: np.stack(operands, axis),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "unstack": lambda x, axis: list(np.moveaxis(x, axis, 0)),
}


class BatchFunction:
    """Maps vectors of shape [row, size] to results of shape [row, ...].

    It runs in NumPy if the function is simple arithmetic, and is compiled otherwise.

    Attributes:
        has_callback: Whether the function calls code outside JAX, such as a Boltzmann solver.
    """

    def __init__(self, function: Callable[[jax.Array], jax.Array], size: int) -> None:
        block = jax.ShapeDtypeStruct((BLOCK_SIZE, size), np.float64)
        program = jax.make_jaxpr(jax.vmap(function))(block)
        primitives = set(_iterate_primitives(program.jaxpr))
        self.has_callback = any("callback" in name for name in primitives)
        self._evaluate_block: Callable[[np.ndarray], Any]
        if primitives <= _PRIMITIVES.keys() | _CALLS.keys():
            interpret = _build_interpreter(program)
            self._evaluate_block = lambda vectors: interpret(vectors)[0]
        else:
            self._evaluate_block = jax.jit(
                partial(jax.lax.map, function, batch_size=_COMPILED_BATCH_SIZE)
            )

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        padded = np.pad(vectors, [(0, -len(vectors) % BLOCK_SIZE), (0, 0)], mode="edge")
        with np.errstate(all="ignore"):
            blocks = map(self._evaluate_block, np.split(padded, len(padded) // BLOCK_SIZE))
            return np.concatenate(list(blocks))[: len(vectors)]


def trace_pruned(
    function: Callable[[jax.Array], list[jax.Array]], size: int
) -> Callable[[Any], list[jax.Array]]:
    """Trace a function of one vector, and keep only the operations that its results depend on."""
    program = jax.make_jaxpr(function)(jax.ShapeDtypeStruct((size,), np.float64))
    jaxpr = program.jaxpr.replace(eqns=_select_live_equations(program.jaxpr))
    return core.jaxpr_as_fun(core.ClosedJaxpr(jaxpr, program.consts))


def _select_live_equations(jaxpr: core.Jaxpr) -> list[core.JaxprEqn]:
    """Select the equations that the outputs depend on, in order."""
    live = {variable for variable in jaxpr.outvars if isinstance(variable, core.Var)}
    equations = []
    for equation in reversed(jaxpr.eqns):
        if not live.isdisjoint(equation.outvars):
            equations.append(equation)
            live.update(variable for variable in equation.invars if isinstance(variable, core.Var))
    return equations[::-1]


def _get_primitive_name(equation: core.JaxprEqn) -> str:
    """Get an equation's key in `_PRIMITIVES`. The only gather there is `vector[indices]`."""
    name, params = equation.primitive.name, equation.params
    if name == "gather" and params["slice_sizes"] == (BLOCK_SIZE, 1):
        is_in_bounds = params["mode"] == jax.lax.GatherScatterMode.PROMISE_IN_BOUNDS
        if is_in_bounds and params["dimension_numbers"] == _COLUMN_GATHER:
            return "gather_columns"
    return name


def _iterate_primitives(jaxpr: core.Jaxpr) -> Iterator[str]:
    for equation in _select_live_equations(jaxpr):
        yield _get_primitive_name(equation)
        for value in jax.tree.leaves(list(equation.params.values())):
            if isinstance(inner := getattr(value, "jaxpr", value), core.Jaxpr):
                yield from _iterate_primitives(inner)


def _build_interpreter(program: core.ClosedJaxpr) -> Callable[..., list[np.ndarray]]:
    jaxpr = program.jaxpr
    constants = dict(zip(jaxpr.constvars, map(np.asarray, program.consts), strict=True))
    steps: list[tuple[core.JaxprEqn, Callable[..., Any]]] = []
    for equation in _select_live_equations(jaxpr):
        name = _get_primitive_name(equation)
        if name in _CALLS:
            steps.append((equation, _build_interpreter(equation.params[_CALLS[name]])))
        else:
            steps.append((equation, partial(_PRIMITIVES[name], **equation.params)))

    def interpret(*arguments: np.ndarray) -> list[np.ndarray]:
        arrays = constants | dict(zip(jaxpr.invars, arguments, strict=True))

        def get_array(variable: Any) -> np.ndarray:
            is_literal = isinstance(variable, core.Literal)
            return np.asarray(variable.val if is_literal else arrays[variable], variable.aval.dtype)

        for equation, function in steps:
            results = function(*map(get_array, equation.invars))
            results = results if equation.primitive.multiple_results else [results]
            arrays.update(zip(equation.outvars, results, strict=True))
        return [get_array(variable) for variable in jaxpr.outvars]

    return interpret
