"""`analyze` on the programmes' own plausible values gives their figures and errors, under each one's rule."""

import json

import polars as pl
import pytest

from irt_core import analyze, sampling
from support import SHARED_DATA, needs_shared_data

pytestmark = needs_shared_data
PISA_SCALES = {
    "math": "MATH",
    "reading": "READ",
    "change and relationships": "MACC",
    "quantity": "MACQ",
    "space and shape": "MACS",
    "uncertainty and data": "MACU",
}
NAEP_SCALES = {
    "number": "S1",
    "measurement": "S2",
    "geometry": "S3",
    "data": "S4",
    "algebra": "S5",
    "composite": "CM",
}


def official(study):
    return json.loads((SHARED_DATA / study / "official.json").read_text(encoding="utf-8"))["results"]


def samples(study):
    for cycle, countries in official(study).items():
        for country, expected in countries.items():
            yield pl.read_parquet(SHARED_DATA / study / f"{cycle}_{country}.parquet"), expected


def check(frame, pattern, design, expected, group=None, **options):
    """`group` is a column and one of its values."""
    values = {"score": frame.select(pl.col(f"^{pattern}$")).columns}
    levels = [
        float(key.rpartition("_")[2]) for key in expected if key.startswith("share") and key[-1].isdigit()
    ]
    by = group[:1] if group else []
    table = analyze(
        frame,
        "score",
        values=values,
        design=design,
        by=by,
        statistics=["mean", "sd"],
        levels=levels,
        **options,
    ).table
    rows = {
        row["term"]: row
        for row in (table.filter(pl.col(group[0]) == group[1]) if group else table).to_dicts()
    }
    assert rows["mean"]["n_persons"] == expected["n"]
    for term in (key for key in expected if key != "n" and not key.endswith("se")):
        error, limit = (
            expected["se" if term == "mean" else f"{term}_se"],
            1e-4 if term.startswith("share") else 1e-3,
        )
        assert (rows[term]["estimate"], rows[term]["standard_error"]) == pytest.approx(
            (expected[term], error), abs=limit
        )


def test_pisa():
    for frame, scales in samples("pisa-official"):
        design = sampling.fay(frame["W_FSTUWT"], frame.select(pl.col(r"^W_FSTR\d+$")))
        for scale, expected in scales.items():
            check(frame, rf"PV\d+{PISA_SCALES[scale]}", design, expected)


@pytest.mark.parametrize("study", ["timss-g4", "timss-g8"])
def test_timss(study):
    for frame, scales in samples(study):
        design = sampling.jackknife(frame["TOTWGT"], frame["JKZONE"], frame["JKREP"], full=True)
        for scale, expected in scales.items():
            group = {"girls": ("ITSEX", 1), "boys": ("ITSEX", 2)}.get(scale)
            check(frame, rf".SM{'MAT' if group else scale[:3].upper()}0\d", design, expected, group)


def test_timss_2011_takes_the_sampling_variance_of_the_first_value():
    frame = pl.read_parquet(SHARED_DATA / "timss2011-aut" / "2011_AUT.parquet")
    design = sampling.jackknife(frame["TOTWGT"], frame["JKZONE"], frame["JKREP"], full=False)
    for scale, expected in official("timss2011-aut").items():
        group = {"girls": ("female", 1), "boys": ("female", 0)}.get(scale)
        check(frame, r"ASMMAT0\d", design, expected, group, sampling_values=1)


def test_naep():
    frame = pl.read_parquet(SHARED_DATA / "naep-primer" / "naep2005.parquet")
    design = sampling.replicated(frame["ORIGWT"], frame.select(pl.col(r"^SRWT\d+$")), factor=1)
    for scale, groups in official("naep-primer").items():
        for name, expected in groups.items():
            column, _, value = name.partition("=")
            group = (column, int(value)) if value else None
            check(frame, rf"MRP{NAEP_SCALES[scale]}\d", design, expected, group, sampling_values=1)
