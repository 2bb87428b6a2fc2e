"""Expressions in columns and plausible values. They are parsed and interpreted, and never run as Python."""

import ast
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.options.validation import suggestion

LONGEST = 2000  # characters
FUNCTIONS: dict[str, Callable[..., Any]] = {
    "I": np.asarray,
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_QUOTED = re.compile(r"""`([^`]*)`|'[^']*'|"[^"]*\"""")


@dataclass(frozen=True, eq=False)
class Expression:
    """Arithmetic, comparisons, and, or, not and FUNCTIONS. A name in backticks may hold any character."""

    text: str
    tree: ast.expr

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> "Expression":
        """The names are checked here, and the functions by `call`, which takes the outermost apart."""
        text = text.strip()
        if text in known:
            return cls(text, ast.Name(text))
        if len(text) > LONGEST:
            raise IrtError(f"An expression may have {LONGEST} characters, and this one has {len(text)}.")
        quoted: dict[str, str] = {}

        def placeholder(match: re.Match[str]) -> str:
            if match[1] is None:
                return match[0]
            quoted[f"_quoted_{len(quoted)}_"] = match[1]
            return list(quoted)[-1]

        try:
            tree = ast.parse(_QUOTED.sub(placeholder, text), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise IrtError(
                f'"{text}" is neither a column nor an expression. {suggestion(text, known)}A name with a '
                "space or a sign in it goes in backticks, as in `home language`."
            ) from None
        called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            if isinstance(node, ast.Name) and id(node) not in called:
                node.id = quoted.get(node.id, node.id)
                require_column(node.id, known)
        return cls(text, tree)

    def call(self, *functions: str) -> tuple[str | None, list["Expression"]]:
        """The outermost function and its arguments if it is one of these; or else None and the expression."""
        match self.tree:
            case ast.Call(func=ast.Name(id=name), args=[_, *_] as arguments, keywords=[]) if (
                name in functions
            ):
                return name, [Expression(_text(node), node).checked() for node in arguments]
        return None, [self.checked()]

    def checked(self) -> "Expression":
        """Refuse whatever `evaluate` does not know."""
        self.evaluate(dict.fromkeys(self.names, np.empty(0)))
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The columns and plausible values that it uses."""
        nodes = list(ast.walk(self.tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        return tuple(dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name) and id(n) not in called))

    @property
    def column(self) -> str | None:
        """The name, if the expression is nothing else."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @property
    def is_condition(self) -> bool:
        match self.tree:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return True
            case ast.Call(func=ast.Name(id="I"), args=[inner]):
                return Expression(self.text, inner).is_condition
        return False

    def constant(self) -> float | str:
        if self.names:
            raise IrtError(f"{self.text} must be a number, or a text in quotes.")
        with np.errstate(all="ignore"):
            value = self._value(self.tree, {})
        return value if isinstance(value, str) else float(value)

    def evaluate(self, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Its numbers, with 0 and 1 for a condition. `columns` broadcast; text is an array of objects."""
        try:
            with np.errstate(all="ignore"):
                value = self._value(self.tree, columns)
        except RecursionError:
            raise IrtError(f"{self.text[:40]}... is nested too deeply. Simplify it.") from None
        return self._number(self.tree, value) if self.names else np.asarray(value)

    def _value(self, node: ast.expr, columns: Mapping[str, np.ndarray]) -> Any:
        def number(operand: ast.expr) -> Any:
            return self._number(operand, self._value(operand, columns))

        match node:
            case ast.Name(id=name):
                return columns[name]
            case ast.Constant(value=str(text)):
                return text
            case ast.Constant(value=int(value) | float(value)) if abs(value) < 1e300:
                return float(value)
            case ast.Call(func=ast.Name(id=name), args=[argument], keywords=[]) if name in FUNCTIONS:
                return FUNCTIONS[name](number(argument))
            case ast.BinOp(left=left, op=operator, right=right) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](number(left), number(right))
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in _OPERATORS:
                return _OPERATORS[type(operator)](number(operand))
            case ast.BoolOp(op=connective, values=operands):
                return _OPERATORS[type(connective)].reduce(np.broadcast_arrays(*map(number, operands)))  # type: ignore[attr-defined]
            case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq() as test], comparators=[right]):
                return self._equal(left, right, columns) == isinstance(test, ast.Eq)
            case ast.Compare(left=left, ops=tests, comparators=rest) if all(
                type(t) in _OPERATORS for t in tests
            ):
                sides = [number(side) for side in (left, *rest)]
                holds = [
                    _OPERATORS[type(test)](*pair)
                    for test, *pair in zip(tests, sides, sides[1:], strict=False)
                ]
                return np.all(np.broadcast_arrays(*holds), axis=0)
        raise IrtError(
            f"{_text(node)} is not allowed in a formula. Use columns, numbers, + - * / **, comparisons, and, "
            f"or, not, and the functions {', '.join(FUNCTIONS)}. C, cut and quantiles may enclose a whole "
            "term."
        )

    def _equal(self, left: ast.expr, right: ast.expr, columns: Mapping[str, np.ndarray]) -> np.ndarray:
        """Codes that were read as text equal the numbers that they spell."""
        first, second = sorted(
            (self._value(side, columns) for side in (left, right)), key=np.ndim, reverse=True
        )
        if np.ndim(second) == 0 and _is_text(first) and not _is_text(second):
            second = f"{second:.15g}"
        elif _is_text(first) != _is_text(second) and np.size(first):
            raise IrtError(f"{self.text} compares numbers with text. Write a number without quotes.")
        return np.asarray(first == second)

    def _number(self, node: ast.expr, value: Any) -> np.ndarray:
        """Codes that were read as text count as the numbers that they spell."""
        try:
            return np.asarray(value, float)
        except ValueError:
            raise IrtError(
                f"{_text(node)} is text, but {self.text} needs a number there. Group by it, or compare it, "
                f"as in I({_text(node)} == 'x')."
            ) from None


def require_column(name: str, known: Collection[str]) -> None:
    if name not in known:
        listed = ", ".join(list(known)[:12]) + (", ..." if len(known) > 12 else "")
        raise IrtError(f'There is no column "{name}". {suggestion(name, known)}The columns are {listed}.')


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or np.asarray(value).dtype == object


def _text(node: ast.expr) -> str:
    return ast.unparse(node)
