"""Which files a page may replace."""

from pathlib import Path

from trendlink.schemas.problems import Problem, Refusal


def require_replaceable(out: Path, kind: str) -> None:
    """A report or review can be made again, so one of the same kind may be replaced. No other file may."""
    if out.is_dir():
        raise Refusal(Problem(file=str(out), rule="it is a folder", fix="Name a file with --out."))
    if out.exists():
        with out.open("rb") as file:
            start = file.read(500)
        if start and f'<meta name="generator" content="trendlink {kind}">'.encode() not in start:
            fix = "Name another file with --out, or delete this one."
            raise Refusal(Problem(file=str(out), rule=f"it exists, and is not a trendlink {kind}", fix=fix))
