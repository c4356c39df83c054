"""Arithmetic expressions and inequalities of named values, evaluated by `simpleeval`."""

import ast
import operator
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from simpleeval import SimpleEval

from limberjax.errors import InputError

# In characters. It keeps the depth of the syntax tree below the recursion limit.
_MAX_LENGTH = 500
_MAX_INTEGER_EXPONENT = 64
_SYNTAX = "Use numbers, names, parentheses and the operators + - * / **."


class NamedValues(Protocol):
    """A lookup from a parameter's name to its value: a float, an array or a JAX tracer."""

    def __getitem__(self, name: str, /) -> Any: ...


class Expression(NamedTuple):
    """A validated arithmetic expression.

    Attributes:
        tree: Its syntax tree, with float64 constants.
        names: The names that it reads.
    """

    tree: ast.expr
    names: tuple[str, ...]

    def evaluate(self, values: NamedValues) -> Any:
        """Evaluate the expression. As in IEEE arithmetic, an undefined result is NaN or inf."""
        # Python floats raise on division by zero, and give complex powers of negative numbers.
        inputs = {name: values[name] for name in self.names}
        inputs = {name: np.float64(x) if isinstance(x, float) else x for name, x in inputs.items()}
        evaluator = SimpleEval(operators=_OPERATORS, functions={}, names=inputs)
        with np.errstate(all="ignore"):
            return evaluator.eval("", previously_parsed=self.tree)


class Inequality(NamedTuple):
    """One comparison of a constraint.

    Attributes:
        text: The comparison, for messages.
        margin: The greater side minus the lesser side.
        is_strict: Whether a margin of zero violates it.
    """

    text: str
    margin: Expression
    is_strict: bool

    def is_satisfied(self, values: NamedValues) -> Any:
        """Test the inequality. It is violated where the margin is NaN."""
        margin = self.margin.evaluate(values)
        return margin > 0 if self.is_strict else margin >= 0


def parse_expression(text: str, key: str) -> Expression:
    """Parse an arithmetic expression. `key` is its config key, for messages."""
    return _build_expression(_parse_tree(text, key), text, key)


def parse_constraint(text: str, key: str) -> list[Inequality]:
    """Parse an inequality such as `w0 + wa < 0`. A chain such as `0 < x < y` gives several."""
    tree = _parse_tree(text, key)
    comparisons = (ast.Lt, ast.LtE, ast.Gt, ast.GtE)
    if not (isinstance(tree, ast.Compare) and all(isinstance(op, comparisons) for op in tree.ops)):
        raise InputError(
            f"{key} is {text!r}, but a constraint must be an inequality with <, <=, > or >=, such "
            "as 'w0 + wa < 0'. List several constraints as separate entries."
        )
    inequalities = []
    for op, (left, right) in zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True):
        lesser, greater = (left, right) if isinstance(op, ast.Lt | ast.LtE) else (right, left)
        margin = _build_expression(ast.BinOp(greater, ast.Sub(), lesser), text, key)
        label = text if len(tree.ops) == 1 else ast.unparse(ast.Compare(left, [op], [right]))
        inequalities.append(Inequality(label, margin, isinstance(op, ast.Lt | ast.Gt)))
    return inequalities


def _compute_power(base: Any, exponent: Any) -> Any:
    """Compute a power. An integer exponent has finite derivatives at any base, including zero."""
    is_integer = isinstance(exponent, float) and exponent.is_integer()
    if is_integer and abs(exponent) <= _MAX_INTEGER_EXPONENT:
        exponent = int(exponent)
    return base**exponent


# simpleeval's default operators compare their operands with limits, which JAX tracers do not allow.
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: _compute_power,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}


def _parse_tree(text: str, key: str) -> ast.expr:
    if len(text) > _MAX_LENGTH:
        raise InputError(
            f"{key} has {len(text)} characters, but the maximum is {_MAX_LENGTH}. Split the "
            "expression into several parameters."
        )
    try:
        return ast.parse(" ".join(text.strip().splitlines()), mode="eval").body
    except (SyntaxError, ValueError):
        raise InputError(f"{key} is {text!r}, which is not a valid expression. {_SYNTAX}") from None


def _build_expression(tree: ast.expr, text: str, key: str) -> Expression:
    """Copy `tree` with float64 constants and quoted names resolved; reject any other syntax."""
    names: dict[str, None] = {}

    def convert_node(node: ast.expr) -> ast.expr:
        match node:
            case ast.Name(id=name) | ast.Constant(value=str(name)):
                names[name] = None
                return ast.Name(name, ast.Load())
            case ast.Constant(value=int(number) | float(number)) if not isinstance(number, bool):
                return ast.Constant(np.float64(str(number)))
            case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
                return ast.UnaryOp(op, convert_node(operand))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return ast.BinOp(convert_node(left), op, convert_node(right))
        problem = "a function call" if isinstance(node, ast.Call) else "not arithmetic"
        raise InputError(f"{key} is {text!r}, but {ast.unparse(node)} is {problem}. {_SYNTAX}")

    return Expression(convert_node(tree), tuple(names))
