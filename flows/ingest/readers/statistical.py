"""Files of SPSS, Stata and SAS, with their value labels and their missing codes."""

import io
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import polars as pl

from trendlink.flows.ingest.readers.batches import in_batches, refusing_damage
from trendlink.flows.ingest.readers.table import CellTable, Source, Variable
from trendlink.schemas.spelling import code, tidy

# pyreadstat's name for each format.
STATISTICAL = {
    ".sav": "sav/zsav",
    ".zsav": "sav/zsav",
    ".por": "por",
    ".dta": "dta",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}


def read_statistical(data: bytes, source: Source, suffix: str) -> CellTable:
    # read_xport and read_por call this parser too, but cannot tell it to keep the missing codes.
    from pyreadstat._readstat_parser import parser_entry_point

    kind = STATISTICAL[suffix]
    # A transport file does not record its number of rows, but is made of whole 80-byte cards.
    if kind == "xport" and len(data) % 80:
        raise source.refusal("it is cut short, or no SAS transport file", "Export or copy it again.")

    def parse(encoding: str | None, **keys: Any) -> tuple[Any, Any, Callable[[str], str]]:
        """The columns, the metadata, and the function that decodes the text in them."""
        with refusing_damage(source, suffix):
            try:
                columns, meta = parser_entry_point(
                    io.BytesIO(data),
                    parser_format=kind,
                    user_missing=True,
                    disable_datetime_conversion=True,
                    output_format="dict",
                    encoding=encoding and "latin1",
                    **keys,
                )
            except Exception as error:
                # The parser gives up at one stray byte. As Latin-1 it passes all bytes on, for us to decode.
                if encoding is None and (isinstance(error, UnicodeError) or "encoding" in str(error)):
                    return parse("utf-8", **keys)
                raise
        return columns, meta, _decoder(encoding)

    encoding = None if kind == "por" else source.encoding
    _, meta, decode = parse(encoding, metadataonly=True)
    names = meta.column_names
    source.check_size(len(names), meta.number_rows or 0)
    n_rows = meta.number_rows or len(next(iter(parse(encoding, usecols=names[:1])[0].values())))
    if decode is not str:
        encoding = encoding or "utf-8"

    def read(positions: Sequence[int], start: int, length: int) -> pl.DataFrame:
        wanted = [names[position] for position in positions]
        columns, _, decode = parse(encoding, usecols=wanted, row_offset=start, row_limit=length)
        by_position = dict(zip(sorted(positions), columns.values(), strict=False))
        if len(by_position) < len(positions):
            raise source.refusal("its variables' names cannot be decoded", "Set `encoding`.")
        return pl.DataFrame(
            [_series(by_position[at], is_text[at], decode).alias(str(at)) for at in positions]
        )

    is_text = [meta.readstat_variable_types[name] == "string" for name in names]
    labels = _catalog_labels(source, meta, encoding) | meta.variable_value_labels
    variables = {
        position: Variable(
            label=decode(meta.column_names_to_labels.get(name) or ""),
            value_labels={
                code(_written(value, is_text[position], decode)): tidy(decode(text))
                for value, text in labels.get(name, {}).items()
            },
            missing=[(span["lo"], span["hi"]) for span in meta.missing_ranges.get(name, [])],
            has_system_missing=not is_text[position],
        )
        for position, name in enumerate(names)
    }
    header = tuple(tidy(decode(name)) for name in names)
    return CellTable(source, header, partial(in_batches, source, n_rows, read), variables=variables)


def _decoder(encoding: str | None) -> Callable[[str], str]:
    """Decodes text whose bytes were read as Latin-1. Without an encoding the parser has decoded it."""
    if encoding is None:
        return str
    return lru_cache(2**12)(lambda text: text.encode("latin1", "replace").decode(encoding, "replace"))


def _catalog_labels(source: Source, meta: Any, encoding: str | None) -> dict[str, dict[Any, str]]:
    """Each variable's value labels, from the SAS catalog that holds its format."""
    if source.catalog is None:
        return {}
    import pyreadstat

    with refusing_damage(Source(source.catalog.name), "SAS catalog"):
        catalog = pyreadstat.read_sas7bcat(source.catalog, encoding and "latin1", output_format="dict")[1]

    def bare(name: str | None) -> str:
        """A format's name without its width and point."""
        return (name or "").upper().rstrip("0123456789.")

    by_format = {bare(name): labels for name, labels in catalog.value_labels.items()}
    return {name: by_format.get(bare(text), {}) for name, text in meta.original_variable_types.items()}


def _written(value: Any, is_text: bool, decode: Callable[[str], str]) -> str:
    """Stata's and SAS's missing codes arrive as letters among the numbers, and are written .a as there."""
    if is_text:
        return decode(str(value))
    return f".{value}" if isinstance(value, str) else str(value)


def _series(cells: Any, is_text: bool, decode: Callable[[str], str]) -> pl.Series:
    if is_text and decode is str:
        return pl.Series(cells, dtype=pl.String)
    if not is_text:
        try:
            return pl.Series(cells, dtype=pl.Float64).fill_nan(None)
        except TypeError:
            pass
    return pl.Series(
        [None if cell is None else _written(cell, is_text, decode) for cell in cells], dtype=pl.String
    )
