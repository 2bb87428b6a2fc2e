"""A regression's columns. formulaic codes the categories, and the numbers are multiplied in afterwards."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from irt_core._base.arrays import FloatArray, IntArray
from irt_core._base.errors import IrtError
from irt_core.options.validation import suggestion
from irt_core.reporting.formulas import Factor, Question

INTERCEPT = "intercept"
MOST_COLUMNS = 200


@dataclass(frozen=True, eq=False)
class ModelMatrix:
    names: tuple[str, ...]
    terms: tuple[tuple[Factor, ...], ...]  # of each column
    columns: FloatArray  # (n_columns, n), without the factors that have plausible values


def model_matrix(
    question: Question,
    labels: Mapping[str, list[str]],
    codes: Mapping[str, IntArray],
    numbers: Mapping[str, FloatArray],
    n_persons: int,
) -> ModelMatrix:
    """Treatment coding of full rank. The mappings are by a factor's text.

    A categorical factor has `labels` and `codes`, and an observed number has `numbers`; no code is blank.
    """
    import pandas as pd
    from formulaic import Formula

    factors = {f"x{f}": factor for f, factor in enumerate(question.factors)}
    symbols = {factor.text: symbol for symbol, factor in factors.items()}
    sizes = [
        np.prod([len(labels.get(factor.text, "1")) for factor in term], dtype=float)
        for term in question.terms
    ]
    if sum(sizes) > MOST_COLUMNS:
        raise IrtError(
            f'"{question.text}" has {sum(sizes):,.0f} coefficients, and the limit is {MOST_COLUMNS}. Group '
            "by the column with the most categories, or cut it."
        )
    # One row for each combination of categories is all that formulaic needs to see.
    combination = np.zeros(n_persons, np.int64)
    first = np.zeros(1, np.int64)
    for text, column in codes.items():
        _, first, combination = np.unique(
            combination * len(labels[text]) + column, return_index=True, return_inverse=True
        )
    table = {
        symbol: pd.Categorical(codes[factor.text][first], _reference_first(factor, labels[factor.text]))
        if factor.text in codes
        else np.ones(len(first))
        for symbol, factor in factors.items()
    }
    written = [":".join(symbols[factor.text] for factor in term) or "1" for term in question.terms]
    frame = pd.DataFrame(table, index=range(len(first)))
    coded = Formula(" + ".join(["0", *written])).get_model_matrix(frame, output="numpy", context={})
    columns = np.ascontiguousarray(np.asarray(coded, float).T).take(combination, axis=1)

    def spelt_out(match: re.Match[str]) -> str:
        factor = factors[match[1]]
        return factor.text + (f"[{match[2]}{labels[factor.text][int(match[3])]}]" if match[3] else "")

    names, terms = [], []
    for name, column in zip(coded.model_spec.column_names, columns, strict=True):
        names.append(
            INTERCEPT if name == "Intercept" else re.sub(r"(x\d+)(?:\[(T\.|)(\d+)\])?", spelt_out, name)
        )
        terms.append(tuple(factors[symbol] for symbol in re.findall(r"x\d+", name)))
        for factor in terms[-1]:
            if factor.text in numbers:
                column *= numbers[factor.text]
    return ModelMatrix(tuple(names), tuple(terms), columns)


def _reference_first(factor: Factor, labels: list[str]) -> list[int]:
    if len(labels) < 2:
        raise IrtError(f"{factor.text} has fewer than two categories, and so no effect. Remove it.")
    if factor.reference is None:
        return list(range(len(labels)))
    if factor.reference not in labels:
        remedy = suggestion(factor.reference, labels) or f"Its levels are {', '.join(labels[:12])}."
        raise IrtError(f'{factor.text} has no level "{factor.reference}". {remedy}'.strip())
    return sorted(range(len(labels)), key=lambda level: labels[level] != factor.reference)
