"""Banks and tables of parameters: every format gives the same items, or a refusal that names the cause."""

import json
import math

import numpy as np
import polars as pl
import pytest
import xlsxwriter

import irt_core
from irt_core import IrtError
from irt_core.data.bank import bank_standard_errors, standard_bank
from support.irt import make_groups, make_items
from trendlink.flows.cli import main
from trendlink.flows.ingest.readers import read_bank
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

# With D = 1: a 3PL item, a 2PL item, and a GPCM item with the steps -0.3, 0.4 and 1.4.
EXPECTED = [
    ["Q001", 1.7, 0.5, 0.2, 0, None, None],
    ["Q002", 0.85, -1.0, 0, 0, None, None],
    ["Q003", 1.36, 0.5, 0, -0.8, -0.1, 0.9],
]
AS_PUBLISHED = "item,a,b,c,d1,d2,d3\nQ001,1,0.5,0.2,,,\nQ002,0.5,-1,,,,\nQ003,0.8,0.5,,0.8,0.1,-0.9\n"
PARSCALE = """A title
Another
TEST        4    4    7    1    1
    1    1    1    1
GROUP 01
BLOCK       2Q001   1.00000   0.10000   0.50000   0.05000   0.20000   0.02000
   0.00000   0.00000
   0.00000   0.00000
BLOCK       2Q002   0.50000   0.10000  -1.00000   0.05000   0.00000   0.00000
   0.00000   0.00000
   0.00000   0.00000
BLOCK       4Q003   0.80000   0.10000   0.50000   0.05000   0.00000   0.00000
   0.00000   0.80000   0.10000  -0.90000
   0.00000   0.03000   0.03000   0.03000
BLOCK       2Q004   0.50000   0.10000 -11.00000   0.05000   0.00000   0.00000
   0.00000   0.00000
   0.00000   0.00000
"""


def flexmirt():
    intercepts = -1.36 * np.cumsum([-0.3, 0.4, 1.4])
    basis = [[k, math.sin(math.pi * k / 3), math.sin(2 * math.pi * k / 3)] for k in (1, 2, 3)]
    rows = [
        [1, "Q001", 1, 1, 1, 2, math.log(0.25), -0.85, 1.7],
        [1, "Q002", 1, 1, 2, 2, 0.85, 0.85],
        [1, "Q003", 1, 1, 3, 4, 0, 1, 0, 0, 1.36, 0, *np.linalg.solve(basis, intercepts)],
        [1, "Q009", 1, 1, 2, 3, 1.0, -1.0, 1.2],  # graded, and not in use
        [0, "Group1", 1, 1, 0, 0, 1],
    ]
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def workbook(path):
    head = ["Item", None, "Slope (aj)", None, "Location (bj)", None, "Guessing (cj)", None]
    rows = [
        ["Item Parameters from a Concurrent Calibration"],
        head + [cell for k in (1, 2, 3) for cell in (f"Step {k} (dj{k})", None)],
        ["Items Released:"],
        ["M01_01", "Q001", 1, 0.1, 0.5, 0.05, 0.2, 0.02],
        ["M01_02", " Q002", 0.5, 0.1, -1, 0.05],
        ["M01_03A", "Q003", 0.8, 0.1, 0.5, 0.05, None, None, 0.8, 0.03, 0.1, 0.03, -0.9, 0.03],
        ["( ) Standard errors appear in parentheses."],
    ]
    with xlsxwriter.Workbook(path) as book:
        book.add_worksheet("Notes").write(0, 0, "No parameters here")
        sheet = book.add_worksheet("MAT")
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)


def bank(folder, name, content, D=None):
    content(folder / name) if callable(content) else (folder / name).write_text(content)
    (folder / "items.csv").write_text("item,max_score\nQ001,1\nQ002,1\nQ003,3\n")
    (folder / "2019.csv").write_text("id,Q001,Q002,Q003\n1,0,1,2\n")
    (folder / "study.toml").write_text(
        '[data]\nperson = "id"\n[[cycles]]\nname = "2019"\nfile = "2019.csv"\n'
        f'[analyses.main]\ncalibration = "fixed"\nbank = "{name}"\n' + (f"D = {D}\n" if D else "")
    )
    return read_bank(load_study(folder), "main")


@pytest.mark.parametrize(
    ("name", "content", "D"),
    [
        ("bank.csv", AS_PUBLISHED, 1.7),
        (
            "bank.csv",
            "Item;A;B;C;D1;D2;D3;D\n"
            + "".join(f"{row};1,7\n" for row in AS_PUBLISHED.replace(",", ";").replace(".", ",").split()[1:]),
            None,
        ),
        (
            "bank.csv",
            'item,a,b,c,thresholds\nQ001,1.7,.5,.2,\nQ002,.85,-1,,\nQ003,1.36,.5,,"[-0.8, -0.1, 0.9]"\n',
            None,
        ),
        ("run.PAR", PARSCALE, 1.7),
        ("run-prm.txt", flexmirt(), None),
        ("T11.xlsx", workbook, None),
        ("T11.xlsx", workbook, 1.7),
    ],
    ids=["b - d", "column D", "thresholds", "PARSCALE", "flexMIRT", "IEA", "IEA with D"],
)
def test_every_format_gives_the_same_bank(tmp_path, name, content, D):
    rows = bank(tmp_path, name, content, D).select("item", "a", "b", "c", "tau1", "tau2", "tau3").rows()
    assert [list(row) for row in rows] == [pytest.approx(row) for row in EXPECTED]


def test_standard_errors_follow_the_metric(tmp_path):
    errors = bank_standard_errors(bank(tmp_path, "T11.xlsx", workbook))[0]
    np.testing.assert_allclose(
        errors[[0, 2]], [[0.17, 0.05, 0.02, 0, 0, 0], [0.17, 0.05, 0, 0.03, 0.03, 0.03]]
    )


def test_conquests_last_step_is_minus_the_sum_of_the_others(tmp_path):
    labels = ["Q001", "Q002", "Q003", "Q003 step 1", "Q003 step 2"]
    lines = zip(labels, [0.5, -1.0, 0.5, -0.8, -0.1], strict=True)
    text = "".join(
        f"{k:>10} {value:9.5f}   /* item {label} */\n" for k, (label, value) in enumerate(lines, 1)
    )
    assert bank(tmp_path, "run.prm", text).row(2) == pytest.approx(("Q003", 1, 0.5, 0, -0.8, -0.1, 0.9))
    with pytest.raises(Refusal, match=r"(?s)row 6.*Only the models"):
        bank(tmp_path, "run.prm", text + "         6   0.10000   /* rater 1 */\n")


@pytest.mark.parametrize(
    ("name", "content", "D", "message"),
    [
        (
            "b.csv",
            "item,a,b,model,b1,b2,b3\nQ001,1,0,2PL,,,\nQ003,1,,GRM,-1,0,1\n",
            None,
            'Q003 has the model "GRM"',
        ),
        ("b.csv", "item,a,b,u\nQ001,1,0,1\nQ002,1,0,0.95\n", None, "Q002 has an upper asymptote"),
        ("b.csv", "item,a,b,c,d\nQ001,1,0,0.2,0.95\n", None, "Use one form"),
        (
            "b.csv",
            "item,a,b,step1\nQ001,1,0,\nQ003,1,0,0.4\n",
            None,
            "`step1` holds numbers that would be ignored",
        ),
        ("b.csv", "item,a,b,d1,d2,d3\nQ003,1,0.5,0.3,-0.1,-1.5\n", None, "mean is not 0"),
        ("b.csv", "item,a,b,c\nQ002,1,0,0\nQ001,1,0,20\n", None, 'row 3, column "c": found "20'),
        ("b.csv", "item,a,b,D\nQ001,1,0,1.7\n", 2, "the table states D = 1.7"),
        ("b.csv", "item,a,b\nM1,1,0\n", None, "shares no item"),
        ("run.PAR", PARSCALE, None, "does not say which D"),
        ("run.PAR", PARSCALE.replace("    7", "    3"), 1, 'Q003 has the model "graded"'),
        ("run.PAR", PARSCALE[:-42], 1, "announces 4 items"),
        ("run-prm.txt", flexmirt().replace("Q003", "Q008").replace("Q009", "Q003"), None, '"graded"'),
        ("run-prm.txt", flexmirt().replace("Q002\t1\t1", "Q002\t1\t2"), None, '"multidimensional"'),
        ("run-prm.txt", "1\tQ001\t1\n", None, "row 1: it is no line of a flexMIRT"),
        ("T11.xlsx", workbook, 1, "have D = 1.7, not 1"),
    ],
)
def test_a_bank_that_would_be_misread_is_refused(tmp_path, name, content, D, message):
    with pytest.raises(Refusal, match=message):
        bank(tmp_path, name, content, D)


@pytest.fixture(scope="module")
def data():
    return make_groups(make_items(12, partial_credit=3), 800, [0, 0.4], [1, 1.3])


@pytest.fixture(scope="module")
def trend(data):
    return irt_core.estimate_trend(data, link="haebara")


def as_exported(table):
    lists = pl.col("thresholds", "thresholds_se").map_elements(
        lambda cell: json.dumps(cell.to_list()), pl.String
    )
    return table.rename({"group": "cycle"}).with_columns(
        lists, D=1, version=1, is_headline=True, analysis=pl.lit("main")
    )


def linked(capsys, *words):
    assert main(["link", *map(str, words), "--method", "haebara", "--format", "json"]) == 0
    return [row["estimate"] for row in json.loads(capsys.readouterr().out)]


def test_our_export_links_like_the_parameters_behind_it(trend, tmp_path, capsys):
    as_exported(trend.item_parameters).write_csv(tmp_path / "export.csv")
    link = irt_core.link_groups(trend.parameters, method="haebara")
    assert linked(capsys, tmp_path / "export.csv") == pytest.approx([*link.mu, *link.sigma])


def test_our_export_is_a_bank_on_the_trends_scale(data, trend):
    bank = as_exported(trend.item_parameters)
    fit = irt_core.calibrate({"2": data["2"]}, "2pl", "fixed", bank=bank)
    assert [fit.mean[0], fit.sd[0]] == pytest.approx([trend.mean[1], trend.sd[1]], abs=1e-4)


def test_each_group_may_have_a_file_in_a_form_of_its_own(trend, tmp_path, capsys):
    table = trend.parameters.table
    table.filter(group="1").drop("group").write_csv(tmp_path / "z.csv")
    later = table.filter(group="2").select(
        "item", "b", a=pl.col("a") / 1.7, d1=-pl.col("tau1"), d2=-pl.col("tau2"), D=1.7
    )
    later.write_csv(tmp_path / "a.csv")
    link = irt_core.link_groups(table, method="haebara")
    assert linked(capsys, tmp_path / "z.csv", f"b={tmp_path / 'a.csv'}") == pytest.approx(
        [*link.mu, *link.sigma]
    )


@pytest.mark.parametrize("fault", [pl.col("b").neg(), pl.col("b").shuffle(3)], ids=["easiness", "misnamed"])
def test_difficulties_that_do_not_correlate_are_refused(data, trend, fault):
    table = trend.parameters.table
    wrong = table.filter(group="1").with_columns(fault)
    with pytest.raises(IrtError, match="correlate at only"):
        irt_core.link_groups(pl.concat([wrong, table.filter(group="2")]))
    with pytest.raises(IrtError, match="the bank and 2 correlate at only"):
        irt_core.calibrate({"2": data["2"]}, "2pl", "fixed", bank=wrong.drop("group"))


def test_a_graded_item_stops_a_link_only_if_it_could_link(trend):
    table = trend.parameters.table.with_columns(model=pl.when(pl.col("item") == "I12").then(pl.lit("GRM")))
    with pytest.raises(IrtError, match='I12 has the model "GRM"'):
        irt_core.link_groups(table)
    without = irt_core.link_groups(table.filter(pl.col("item") != "I12"))
    assert irt_core.link_groups(table, exclude=["I12"]).mu == pytest.approx(without.mu)
    assert standard_bank(table.filter(group="1"), ["I01", "I11"])["item"].to_list() == ["I01", "I11"]
