"""Forms, strings of answers, fixed widths, and the omissions that no code marks."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.inputs import as_frame, booklet_scores, refusal, scored, write_study
from trendlink.flows.ingest.assemble import read_cycle
from trendlink.flows.ingest.coverage import require_forms_found
from trendlink.flows.ingest.readers import read_item_table
from trendlink.flows.ingest.scoring import NOT_REACHED, OMITTED, score
from trendlink.schemas.problems import Refusal
from trendlink.schemas.study import load_study

ID = 'person = "id"'
FORM = ID + '\nform = "form"'
BLANK_IS_OMITTED = '[missing]\nblank = "omitted"\n'
SIGNS = {"0": 0, "1": 1, "-": -1, "o": OMITTED, "n": NOT_REACHED}

WRITERS = {
    "csv": lambda frame, path: frame.write_csv(path),
    "quoted.csv": lambda frame, path: frame.with_columns(note=pl.lit("a;b")).write_csv(path, separator=";"),
    "parquet": lambda frame, path: frame.write_parquet(path),
    "sav": pyreadstat.write_sav,
    "dta": pyreadstat.write_dta,
    "xpt": pyreadstat.write_xport,
    "xlsx": lambda frame, path: frame.write_excel(path),
}


def signs(*rows):
    return [[SIGNS[sign] for sign in row] for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["wide", "long", "string", "blocks", "fixed"])
@settings(max_examples=10)
@given(seed=st.integers(0, 10**6), suffix=st.sampled_from(list(WRITERS)), blank_is_omitted=st.booleans())
def test_any_table_reads_back_as_the_same_scores(layout, seed, suffix, blank_is_omitted):
    """Three forms have four of six items each, in an order and with keys of their own."""
    rng = np.random.default_rng(seed)
    orders, keys = [rng.permutation(6)[:4] for _ in range(3)], rng.integers(4, size=(3, 4))
    marks, expected = [], np.full((9, 6), -1)
    for person in range(9):
        form = person % 3
        choices = rng.choice(4 if person < 3 else 7, 4)
        marks.append("".join("ABCD.8 "[choice] for choice in choices))
        special = np.array([0, 0, 0, 0, OMITTED, NOT_REACHED, OMITTED if blank_is_omitted else -1])
        if (choices < 4).any():
            expected[person, orders[form]] = np.where(choices < 4, choices == keys[form], special[choices])

    frame, data_keys = pl.DataFrame({"id": range(9), "form": [1, 2, 3] * 3, "s": marks}), FORM
    places = [("s", at + 1) for at in range(4)]
    if layout == "blocks":
        frame = frame.with_columns(s=pl.col("s").str.head(2), t=pl.col("s").str.tail(2))
        places = [("s", 1), ("s", 2), ("t", 1), ("t", 2)]
    elif layout in ("wide", "long"):
        columns = {f"c{at}": pl.col("s").str.slice(at, 1).replace(" ", None) for at in range(4)}
        frame, places = frame.with_columns(**columns).drop("s"), [(name, None) for name in columns]
    if layout == "long":
        frame = frame.unpivot(index=["id", "form"]).filter(
            pl.col("value").is_not_null() | (pl.col("variable") == "c0")
        )
        data_keys += '\nlong = { item = "variable", response = "value" }'
    items = pl.DataFrame(
        [
            (f"i{item}", form + 1, *places[at], "ABCD"[keys[form, at]])
            for form in range(3)
            for at, item in enumerate(orders[form])
        ],
        ["item", "form", "column", "character", "key"],
        orient="row",
    ).with_columns(max_score=1, omitted=pl.lit("."), not_reached=8)
    frame = frame.sample(fraction=1, shuffle=True, seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / ("a.dat" if layout == "fixed" else f"a.{suffix}")
        if layout == "fixed":
            path.write_text(
                "".join(f"{id_:3}{form:02}{row}".rstrip() + "\r\n" for id_, form, row in frame.rows())
            )
            data_keys += '\npositions = { id = "1-3", form = [4, 5], s = "6-9" }'
        else:
            WRITERS[suffix](frame, str(path))
        rest = BLANK_IS_OMITTED if blank_is_omitted else ""
        cycle = scored(write_study(path.parent, None, data_keys, items, path.name, rest=rest))
    assert cycle.outcomes.tolist() == expected[:, np.unique(orders)].tolist()
    assert cycle.absent.tolist() == (expected.max(axis=1) < 0).tolist()


FORMS = "item,form,column,max_score,key,not_administered\na,,c1,1,A,7\na,2 3,c2,1,B,7\nb,1,c2,1,C,7\n"


def test_a_forms_row_wins_over_one_for_all(tmp_path):
    data = "id,form,c1,c2\n1,1,A,C\n2,02,7,B\n3,3,,C\n4,4,A,\n5,,,\n"
    cycle = scored(write_study(tmp_path, data, FORM, FORMS))
    assert cycle.outcomes.tolist() == signs("11", "1-", "0-", "1-", "--")
    assert cycle.forms.to_list() == ["1", "2", "3", "4", None]


@pytest.mark.parametrize(
    ("row", "keys", "message"),
    [
        (
            "2,2,A,B",
            FORM,
            'row 3, column "c1": found "A", but the item table does not put item a, or any other',
        ),
        ("2,,A,", FORM, 'row 3, column "form": the cell is empty, but a person with answers needs a form'),
        ("2,1,A,C", ID, "has no column for the persons' forms"),
    ],
)
def test_an_answer_that_no_form_explains_is_refused(tmp_path, row, keys, message):
    assert message in str(refusal(write_study(tmp_path, f"id,form,c1,c2\n1,1,A,C\n{row}\n", keys, FORMS)))


def test_a_forms_column_must_be_in_the_file(tmp_path):
    study = write_study(tmp_path, "id,form,c1\n1,1,A\n2,2,\n", FORM, FORMS)
    assert "c2 is missing, which items.csv lists for form 2" in str(refusal(study))


def test_an_unused_row_takes_its_column_out_of_a_form(tmp_path):
    items = "item,form,max_score,use\na,,1,1\nb,,1,1\nb,2,1,0\n"
    cycle = scored(write_study(tmp_path, "id,form,a,b\n1,1,1,0\n2,2,1,X\n", FORM, items))
    assert cycle.outcomes.tolist() == signs("10", "1-")


def test_a_misspelt_form_is_refused(tmp_path):
    table = read_item_table(load_study(write_study(tmp_path, keys=FORM, items=FORMS)))
    require_forms_found(table, {"2020": ["1"]})
    with pytest.raises(Refusal, match=r"row 3, .* no person has this form"):
        require_forms_found(table, {"2020": ["1", "B2"]})


STRING = "item,max_score,column,character\n" + "".join(f"q{at},1,s,{at}\n" for at in (1, 2, 3))


@pytest.mark.parametrize("data", ["id,s\n1,101\n2, 01\n3,0\n4,NA\n", "id, s\n1, 101\n2,  01\n3, 0\n4, NA\n"])
def test_a_space_in_a_string_is_a_blank_unless_all_are_padded(tmp_path, data):
    assert scored(write_study(tmp_path, data, ID, STRING)).outcomes.tolist() == signs(
        "101", "-01", "0--", "---"
    )


@pytest.mark.parametrize(
    ("data", "positions", "message"),
    [
        ("id,s\n1,101\n2,1101\n3,001\n", "", "longer than its 3 answers"),
        ("id,s\n1,101\n2,11\n3,1\n", "", "lost leading zeros"),
        ("id,s\n1,1.01E+20\n", "", "were rounded"),
        ("1\t101\n", 'id = 1, s = "3-5"', "has a tab"),
        ("1 101\n2 001\n3 1", 'id = 1, s = "3-5"', "cut short"),
        (
            "".join(f"{n} 101\n" for n in range(10)) + "10 101\n",
            'id = 1, s = "3-5"',
            "row 11: the line is longer",
        ),
        ("1 101\n", 'id = 1, s = "9-11"', "no line is that long"),
        ("1 101\n", 'id = 1, s = "5-3"', "first and last character"),
    ],
)
def test_answers_that_may_have_shifted_are_refused(tmp_path, data, positions, message):
    keys = f"{ID}\npositions = {{ {positions} }}"
    assert message in str(refusal(write_study(tmp_path, data, keys, STRING)))


def test_a_blank_is_omitted_only_on_the_persons_own_form(tmp_path):
    truth = booklet_scores(1, 300)
    skipped = (np.random.default_rng(1).random(truth.shape) < 0.1) & (truth >= 0)
    frame = as_frame(np.where(skipped, -1, truth)).with_columns(form=pl.col("id") % 3)
    items = pl.DataFrame({"item": frame.columns[1:-1], "max_score": 1})
    expected = np.where(skipped, OMITTED, truth).tolist()
    assert (
        scored(write_study(tmp_path, frame, FORM, items, rest=BLANK_IS_OMITTED)).outcomes.tolist() == expected
    )

    assert "different forms" in str(refusal(write_study(tmp_path, frame, ID, items, rest=BLANK_IS_OMITTED)))
    miscoded = frame.with_columns(frame["form"].clone().scatter(0, 1))
    assert "only a few persons with form 1" in str(
        refusal(write_study(tmp_path, miscoded, FORM, items, rest=BLANK_IS_OMITTED))
    )

    for (form,), booklet in frame.partition_by("form", as_dict=True).items():
        booklet.select(column for column in booklet if column.count()).write_csv(tmp_path / f"book{form}.csv")
    assert (
        scored(write_study(tmp_path, None, ID, items, "book*", rest=BLANK_IS_OMITTED)).outcomes.tolist()
        == expected
    )


def by_domain(folder):
    study = load_study(folder)
    table = read_item_table(study)
    raw = read_cycle(study.cycles[0], table)
    return [score(raw, table.rules("2020", domain)) for domain in table.domains]


# In the order of the form: a, d, b, c, with b and c in a second block.
TWO_DOMAINS = "item,max_score,domain,omitted,not_reached,position,block\n" + "".join(
    f"{row}\n" for row in ("a,1,x,9,8,1,I", "b,1,x,9,8,3,II", "c,1,y,9,8,4,II", "d,1,y,9,8,2,I")
)
TRAILING = "id,a,d,b,c\n1,1,9,9,9\n2,9,9,9,1\n3,9,9,9,9\n4,0,1,1,9\n5,1,8,9,\n"


@pytest.mark.parametrize(
    ("derive", "expected"),
    [
        ("false", signs("1ooo", "ooo1", "----", "011o", "1no-")),
        ("true", signs("1onn", "ooo1", "----", "011o", "1nn-")),
        ('"block"', signs("1oon", "ono1", "----", "011o", "1no-")),
    ],
)
def test_absence_and_trailing_omissions_span_the_domains(tmp_path, derive, expected):
    rest = f"[missing]\nderive_not_reached = {derive}"
    x, y = by_domain(write_study(tmp_path, TRAILING, ID, TWO_DOMAINS, rest=rest))
    assert np.hstack([x.outcomes, y.outcomes])[:, [0, 3, 1, 2]].tolist() == expected
    assert x.absent.tolist() == y.absent.tolist() == [False, False, True, False, False]


@pytest.mark.parametrize(
    ("items", "derive", "message"),
    [
        (TWO_DOMAINS.replace(",3,", ",,"), "true", "needs each item's place"),
        (TWO_DOMAINS.replace(",3,", ",1,"), "true", "have the same place"),
        (TWO_DOMAINS, '"session"', "takes the timed parts"),
    ],
)
def test_not_reached_is_not_derived_without_an_order(tmp_path, items, derive, message):
    rest = f"[missing]\nderive_not_reached = {derive}"
    assert message in str(refusal(write_study(tmp_path, TRAILING, ID, items, rest=rest)))


def test_an_omitted_choice_earns_a_fraction_and_another_omission_nothing(tmp_path):
    items = "item,max_score,options,omitted\na,1,4,9\nb,1,,9\nc,2,5,9\n"
    data, rest = "id,a,b,c\n1,9,9,2\n2,1,1,9\n", '[missing.scoring]\nomitted = "fractional"\n'
    sample = scored(write_study(tmp_path, data, ID, items, rest=rest)).sample
    assert [sample.scoring.points(item).tolist() for item in range(3)] == [[0.25, 1], [0, 1], [2, 0]]
    assert sample.responses.points(0).tolist() == [0, 1]
    no_options = write_study(tmp_path, data, ID, items.replace(",4,", ",,"), rest=rest)
    assert "needs the number of options" in str(refusal(no_options))
    irtlink = write_study(tmp_path, data, ID, items, rest=rest + '[analyses.x]\nconventions = "irtlink"')
    assert "follows irtlink" in str(refusal(irtlink))
