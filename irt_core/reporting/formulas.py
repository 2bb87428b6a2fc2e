"""The grammar of questions: what is computed, from which terms, and by which groupings."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from irt_core._base.errors import IrtError
from irt_core.reporting.expressions import LONGEST, Expression

MOST_QUANTILES = 100
_TILDE = re.compile(r"""((?:`[^`]*`|'[^']*'|"[^"]*"|[^~`'"])*)~(.*)""", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Factor:
    """A grouping, or one factor of a regression's term."""

    text: str
    expression: Expression
    # How it is made categorical. Text, and whatever a question is grouped by, needs none.
    function: Literal["C", "cut", "quantiles"] | None = None
    reference: str | None = None  # of C: the level that the others are compared with
    cuts: tuple[float, ...] = ()  # of cut: the lower bound of each interval but the first
    n_quantiles: int = 0

    @classmethod
    def parse(cls, text: str, known: Collection[str]) -> "Factor":
        function, (expression, *rest) = Expression.parse(text, known).call("C", "cut", "quantiles")
        arguments = [argument.constant() for argument in rest]
        numbers = [
            argument for argument in arguments if isinstance(argument, float) and np.isfinite(argument)
        ]
        if not expression.names:
            raise IrtError(f"{text} names no column.")
        if function is None:
            return cls(text, expression)
        if function == "C":
            if len(arguments) > 1:
                raise IrtError(
                    f"{text} is not allowed. C takes a column and perhaps its reference level: C(region, "
                    "'north')."
                )
            reference = f"{numbers[0]:.15g}" if numbers else next(map(str, arguments), None)
            return cls(text, expression, "C", reference=reference)
        if function == "cut":
            if not numbers or numbers != arguments or numbers != sorted(set(numbers)):
                raise IrtError(
                    f"{text} is not allowed. cut takes a column and rising numbers: cut(age, 14, 16)."
                )
            return cls(text, expression, "cut", cuts=tuple(numbers))
        if len(arguments) != 1 or arguments[0] not in range(2, MOST_QUANTILES + 1):
            raise IrtError(
                f"{text} is not allowed. quantiles takes a column and from 2 to {MOST_QUANTILES} groups: "
                "quantiles(escs, 4)."
            )
        return cls(text, expression, "quantiles", n_quantiles=int(numbers[0]))


@dataclass(frozen=True, eq=False)
class Question:
    text: str
    kind: Literal["distribution", "correlation", "linear", "logistic"]
    outcomes: tuple[Expression, ...]  # two for a correlation, and else one
    terms: tuple[tuple[Factor, ...], ...]  # of a regression; the intercept has no factor
    by: Mapping[str, Factor]

    @classmethod
    def parse(cls, text: str, by: Sequence[str] | Mapping[str, str], known: Collection[str]) -> "Question":
        """`known` names the columns and the variables with plausible values."""
        by = [by] if isinstance(by, str) else by
        if not isinstance(text, str) or not all(isinstance(entry, str) for entry in by):
            raise IrtError('A question and its groupings are text, as in analyze(frame, "math", by=["sex"]).')
        named = by if isinstance(by, Mapping) else {entry: entry for entry in by}
        groupings = {name: Factor.parse(entry, known) for name, entry in named.items()}
        sides = None if text in known else _TILDE.fullmatch(text)
        function, outcomes = Expression.parse(sides[1] if sides else text, known).call("cor", "logit")
        is_correlation = function == "cor"
        if len(outcomes) != 1 + is_correlation or not all(outcome.names for outcome in outcomes):
            raise IrtError(f'"{text}" is no question. Ask as in "math", "cor(math, read)" or "math ~ escs".')
        if sides is None and function == "logit":
            raise IrtError(f'"{text}" needs predictors, as in "logit(math >= 550) ~ escs".')
        if sides is None:
            return cls(
                text, "correlation" if is_correlation else "distribution", tuple(outcomes), (), groupings
            )
        if is_correlation:
            raise IrtError(f'"{text}" is no question. A correlation has no predictors.')
        return cls(
            text, "logistic" if function else "linear", tuple(outcomes), _terms(sides[2], known), groupings
        )

    @property
    def factors(self) -> list[Factor]:
        """The regression's, each once."""
        return list({factor.text: factor for term in self.terms for factor in term}.values())

    @property
    def statistic_names(self) -> list[str]:
        """The columns and plausible values that the statistic itself uses."""
        expressions = [*self.outcomes, *(factor.expression for factor in self.factors)]
        return list(dict.fromkeys(name for expression in expressions for name in expression.names))

    @property
    def names(self) -> list[str]:
        grouped = (name for factor in self.by.values() for name in factor.expression.names)
        return list(dict.fromkeys([*self.statistic_names, *grouped]))


def _terms(text: str, known: Collection[str]) -> tuple[tuple[Factor, ...], ...]:
    """formulaic expands the operators. It only parses: the factors are read by `Expression`."""
    from formulaic import Formula, SimpleFormula  # which loads pandas
    from formulaic.errors import FormulaicError

    # Each crossing doubles the terms, and formulaic would expand any number of them.
    if len(text) > LONGEST or text.count("*") > 20 or re.search(r"\)\s*(\*\*|\^)\s*([4-9]|\d\d)", text):
        raise IrtError(
            "The formula is too large. Use fewer terms, and interactions of at most three factors."
        )
    try:
        formula = Formula(text)
    except (FormulaicError, SyntaxError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(". ")
        raise IrtError(
            f'The predictors "{text.strip()}" cannot be read ({cause}). Join terms by +, : or *, and put '
            "arithmetic and comparisons inside I(...)."
        ) from None
    if not isinstance(formula, SimpleFormula) or not len(formula) or not text.strip():
        raise IrtError(f'The predictors "{text.strip()}" must be one sum of terms, as in escs + C(sex).')
    terms = []
    for term in formula:
        # formulaic has taken the backticks off a plain name.
        texts = [
            factor.expr
            if factor.expr in known or factor.eval_method.value != "lookup"
            else f"`{factor.expr}`"
            for factor in term.factors
        ]
        terms.append(() if texts == ["1"] else tuple(Factor.parse(entry, known) for entry in texts))
    return tuple(terms)
