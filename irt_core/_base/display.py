"""How results print, in a terminal and in a notebook."""

from html import escape

import polars as pl

from irt_core._base.arrays import Frozen


class Result(Frozen):
    """A result that shows as a title above its main table. Subclasses set `repr=False`."""

    def _display(self) -> tuple[str, pl.DataFrame]:
        return type(self).__name__, self.table  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        title, table = self._display()
        with _layout():
            return f"{title}\n{table}"

    def _repr_html_(self) -> str:
        title, table = self._display()
        with _layout():
            return f"<p>{escape(title)}</p>{table._repr_html_()}"


def _layout() -> pl.Config:
    return pl.Config(
        float_precision=3,
        tbl_cols=-1,
        tbl_rows=30,
        tbl_width_chars=160,
        tbl_formatting="NOTHING",
        tbl_cell_numeric_alignment="RIGHT",
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    )
