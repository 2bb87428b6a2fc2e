"""Fixed-width text: no header, and each column at the character positions that the study gives."""

from collections.abc import Iterator, Sequence

import polars as pl

from trendlink.flows.ingest.readers.delimited import as_utf8
from trendlink.flows.ingest.readers.table import ROW, CellTable, Source
from trendlink.schemas.problems import Problem, Refusal

BATCH_BYTES = 2**23


def read_fixed_width(data: bytes, source: Source) -> CellTable:
    data, encoding = as_utf8(data, source)
    # DOS programs end a file with Ctrl-Z.
    lines = pl.DataFrame({"line": data.rstrip(b"\x1a").split(b"\n")}, {"line": pl.Binary}).cast(pl.String)
    source.check_size(len(source.positions), len(lines))
    lines = lines.with_row_index(ROW, 1).filter(pl.col("line").str.strip_chars() != "")
    if lines.is_empty():
        raise source.refusal("the file is empty", "Export or copy it again.")
    _check_alignment(lines, source, is_ended=data.rstrip(b"\x1a ").endswith(b"\n"))
    spans = list(source.positions.values())

    def batches(positions: Sequence[int]) -> Iterator[pl.DataFrame]:
        fields = {
            str(at): pl.col("line").str.slice(spans[at][0] - 1, spans[at][1] - spans[at][0] + 1)
            for at in positions
        }
        for batch in lines.iter_slices(max(BATCH_BYTES * len(lines) // len(data), 1)):
            yield batch.select(ROW, **fields)

    return CellTable(source, tuple(source.positions), batches, encoding=encoding)


def _check_alignment(lines: pl.DataFrame, source: Source, is_ended: bool) -> None:
    """Refuse the signs that characters are not where `positions` says. Lines may lack trailing spaces."""

    def refuse(rows: pl.Series, rule: str, fix: str) -> None:
        if len(rows):
            raise Refusal(Problem(file=source.name, row=rows[0], rule=rule, fix=fix, others=len(rows) - 1))

    text, rows = lines["line"], lines[ROW]
    lengths, trimmed = text.str.len_chars(), text.str.strip_chars_end().str.len_chars()
    usual, end = lengths.mode().sort()[-1], max(last for _, last in source.positions.values())
    refuse(
        rows.filter(text.str.strip_chars_end().str.contains("\t", literal=True)),
        "the line has a tab, whose width is unknown",
        "Replace tabs by spaces or, if they separate the columns, delete `positions`.",
    )
    # Where lines are trimmed or forms differ in length, many lines are longer than the usual one.
    is_longer = trimmed > max(usual, end)
    refuse(
        rows.filter(is_longer & ((lengths == usual).sum() >= 0.9 * len(lines))),
        f"the line is longer than the others, which have {usual:,} characters",
        "Remove what shifts its columns, or delete it if it is a header or a note.",
    )
    is_cut = not is_ended and len(lines) > 1 and lengths[-1] < min(end, lengths[:-1].sort()[0])
    if is_cut:
        refuse(
            rows[-1:], "the last line is shorter than all others", "The file may be cut short. Copy it again."
        )
    for name, (first, _) in source.positions.items():
        if not (lengths >= first).any():
            rule = f'`positions` starts "{name}" at character {first:,}, and no line is that long'
            raise source.refusal(rule, "Correct `positions`, which count from 1.")
