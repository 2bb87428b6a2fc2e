import polars as pl
import pytest

from support.inputs import as_frame
from support.review import ITEMS, draw_scores, write_cycles
from support.warehouse import add_lines, edit, trendlink, update, view
from trendlink import flows
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.readers.decisions import read_decisions
from trendlink.schemas.study import load_study


@pytest.fixture
def heavy(tmp_path):
    """A study whose second cycle has one dominating weight."""
    frames = {cycle: as_frame(draw_scores(cycle, 300)[:, :12]).with_columns(w=1.0) for cycle in (2019, 2023)}
    frames[2023][7, "w"] = 99.0
    return write_cycles(tmp_path, frames, 'weight = "w"')


@pytest.mark.slow
def test_an_acceptance_needs_a_reason_has_lineage_and_lapses_with_the_delivery(heavy):
    header, line = update(heavy, status=1).err.splitlines()[-2:]
    assert trendlink("check", heavy, status=1).out.count(line) == 1
    (heavy / "decisions.csv").write_text(f"{header}\n{line}\n")
    assert 'row 2, column "reason": a decision needs its reason' in update(heavy, status=1).err

    (heavy / "decisions.csv").write_text(f'{header}\n{line}"The one school of its stratum, checked"\n')
    result = flows.update(heavy)
    [row] = result.findings.filter(severity="stop").rows(named=True)
    assert (row["finding"], row["cycle"], row["jurisdiction"]) == (line.split(",")[1], "2023", "all")
    assert row["decision"] == "accept: The one school of its stratum, checked"
    assert view(heavy, "decisions")["finding"].to_list() == [row["finding"]]
    assert "decisions.csv" in view(heavy, "inputs")["file"]
    assert "99" not in f"{row['message']} {row['statistics']}"
    assert flows.verify(heavy).reproduced

    edit(heavy / "decisions.csv", "checked", "checked twice")
    assert flows.update(heavy).summary == f"Changed reason of decision to accept {row['finding']}."
    edit(heavy / "2023.csv", "\n0,", "\n1000,")
    refusal = update(heavy, status=1).err
    assert "add this line to decisions.csv" in refusal
    assert row["finding"] not in refusal


@pytest.mark.slow
def test_the_line_fits_the_file_as_a_spreadsheet_saved_it(heavy):
    (heavy / "decisions.csv").write_text("\ufeffReason;Action;By;Finding\r\n", encoding="utf-8")
    line = update(heavy, status=1).err.splitlines()[-1]
    assert line.startswith(";accept;;dominating_weight-")
    add_lines(heavy / "decisions.csv", f"Geprüft{line}\n;;;\nOld;accept;;copied_rows-0123abcd")
    assert flows.check(heavy).findings.filter(pl.col("severity") != "warning")["code", "decision"].rows() == [
        ("dominating_weight", "accept: Geprüft"),
        ("lapsed_acceptance", None),
    ]


def test_a_cycle_that_pandas_wrote_as_a_float_is_that_cycle(heavy):
    (heavy / "decisions.csv").write_text(f"action,cycle,item,reason\ndrop,2023.0,{ITEMS[0]},1.0 mm off\n")
    study = load_study(heavy)
    (decision,) = read_decisions(study, read_item_table(study)).rows
    assert (decision.cycle, decision.reason) == ("2023", "1.0 mm off")


@pytest.mark.slow
def test_dropping_is_as_if_the_item_were_not_there_and_unlinking_keeps_its_scores(tmp_path):
    frames = {cycle: as_frame(draw_scores(cycle, 300)[:, :12]) for cycle in (2019, 2023)}
    (tmp_path / "bare").mkdir()
    bare = write_cycles(
        tmp_path / "bare",
        frames | {2023: frames[2023].drop("i01")},
        rest='[analyses.main]\nexclude = ["i02"]',
    )
    study = write_cycles(tmp_path, frames)
    update(study)
    (study / "decisions.csv").write_text(
        "action,cycle,item,reason\ndrop,2023,i01,Misprint\nunlink,2023,i02,Leaked\n"
    )
    result = flows.update(study)

    assert result.trend["mean"].to_list() == pytest.approx(flows.update(bare).trend["mean"].to_list())
    decided = result.findings.drop_nulls("decision")["code", "cycle", "item", "decision"].rows()
    assert {
        ("dropped", "2023", "i01", "drop: Misprint"),
        ("unlinked", "2023", "i02", "unlink: Leaked"),
    } <= set(decided)
    items = view(study, "item_parameters").filter(pl.col("item").is_in(ITEMS[1:3]), cycle="2023")
    assert items["item", "in_link", "exclusion"].rows() == [("i02", False, "unlinked")]
    assert "calibrate 2019 (main)" not in result.computed
    assert "decision to drop item i01 in 2023" in trendlink("diff", 1, 2, study).out


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("action,item,reason\nunique,i01,x", 'found "unique", but only a jurisdiction'),
        ("action,item,reason\nremove,i01,x", 'row 2, column "action": found "remove"'),
        ("action,item,reason\ndrop,i1,x", "Did you mean"),
        ("action,item,cycle,reason\ndrop,i01,2032,x", "Name one of 2019, 2023"),
        ("action,item,cycles,reason\ndrop,i01,2023,x", 'Did you mean "cycle"?'),
        ("action,item,domain,reason\ndrop,i01,math,x", "is in the domain all"),
        ("action,item,jurisdiction,reason\ndrop,i01,AUT,x", "no jurisdictions"),
        ("action,reason\nunlink,x", "needs an item"),
        ("action,finding,reason\naccept,dominating_weight,x", "no finding's id"),
        ("action,finding,reason\naccept,,x", "needs the finding's id"),
        ("action,item,reason\ndrop,i01,x\ndrop,i01,y", "stands twice"),
        ("action,item\ndrop,i01", 'the column "reason" is missing'),
    ],
)
def test_a_faulty_decision_is_refused(heavy, text, expected):
    (heavy / "decisions.csv").write_text(text)
    assert expected in update(heavy, status=1).err


def test_a_named_file_of_decisions_must_exist(heavy):
    edit(heavy / "study.toml", "[data]", 'decisions = "board.csv"\n[data]')
    assert '"board.csv" are no file' in update(heavy, status=1).err
