"""The catalogue: an agency's way from the template to a report in its language."""

import re
from io import BytesIO

import pytest
from babel.messages.pofile import read_po, write_po

from support.report import rendered, report
from support.warehouse import trendlink, view
from trendlink.flows.report.catalogue import read_translation
from trendlink.schemas.problems import Refusal

GERMAN = r"""
msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"

msgid "It fell by {points} from {start} to {end}."
msgstr "Von {start} bis {end} fiel er um {points}."

msgid "{n} point"
msgid_plural "{n} points"
msgstr[0] "einen Punkt"
msgstr[1] "{n} Punkte"

msgid "Summary"
msgstr "<b>Überblick</b>"

#, fuzzy
msgid "For whom"
msgstr "Wem"

msgctxt "study"
msgid "girl"
msgstr "Mädchen"
"""


@pytest.fixture
def german(tmp_path):
    (tmp_path / "de.po").write_text(GERMAN, encoding="utf-8-sig")
    return tmp_path / "de.po"


def test_small_catalogue_translates_its_sentences_labels_and_numbers(example, german, tmp_path):
    out = tmp_path / "bericht.html"
    printed = trendlink("report", example, "--out", out, "--translation", german, "--template", german).err
    assert "have no translation and stay English" in printed
    # The file now has every text, and still those that were translated.
    assert 'msgid "Cutoff"' in german.read_text("utf-8")
    page = report(example, out, "--translation", german)
    change = view(example, "changes").filter(grouping="all", statistic="mean").row(-1, named=True)
    assert f"Von 2020 bis 2023 fiel er um {-change['estimate']:.0f} Punkte." in page.summary
    assert all(words in page.summary for words in ("<b>Überblick</b>", "For whom", "“Mädchen”"))
    row = page.tables["Mean and standard deviation (SD) in each cycle"][2]
    assert row[1] == "1.500"
    assert row[4].endswith(f"({change['total_error']:.1f})".replace(".", ","))
    assert page.saved("Mean and standard deviation (SD) in each cycle")[2][1] == "1500"
    assert ("html", {"lang": "de", "dir": "ltr"}) in page.elements


def test_template_holds_every_word_of_the_report(example, example_views, tmp_path):
    path = tmp_path / "ru.po"
    trendlink("report", example, "--out", tmp_path / "report.html", "--template", path)
    catalogue = read_po(BytesIO(path.read_bytes()))

    def masked(text):
        return re.sub(r"\{\w+\}|[A-Za-z]", lambda match: match[0] if len(match[0]) > 1 else "ж", text)

    for message in list(catalogue)[1:]:
        message.string = (masked(message.id[1]),) * 3 if message.pluralizable else masked(message.id)
    with path.open("wb") as file:
        write_po(file, catalogue)
    page = rendered(example_views, language=read_translation(path))
    # What follows has references, and the names of files and settings.
    before_references = page.text.partition("Bock, R. D.")[0]
    texts = [before_references, *(text for chart in page.charts for text in chart), *page.files]
    assert set(re.findall("[A-Za-z]{2,}", " ".join(texts))) == set()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "fiel er um {points}",
            "fiel er",
            r"row 7: .* must be those of the English text: \{end\}, \{points\}",
        ),
        ("um {points}", "um {points.__class__}", "placeholders must be those"),
        ("{n} Punkte", "{zahl} Punkte", "placeholders must be those"),
        ('"Language: de\\n"', "", "names no language"),
        ('msgid "Summary"', "Summary", "row 15: this line does not belong"),
        (
            '"Language: de\\n"',
            '"Language: de\\n"\n"Plural-Forms: nplurals=2; plural=exit(1);\\n"',
            "Plural-Forms",
        ),
    ],
)
def test_faulty_catalogue_is_refused(german, old, new, message):
    german.write_text(GERMAN.replace(old, new), encoding="utf-8")
    with pytest.raises(Refusal, match=message):
        read_translation(german)


def test_template_replaces_no_other_file_and_needs_a_language(example, tmp_path):
    words = "report", example, "--out", tmp_path / "report.html", "--template"
    (notes := tmp_path / "notes.po").write_text("My notes")
    assert "does not belong in a .po file" in trendlink(*words, notes, status=1).err
    assert "as de.po" in trendlink(*words, tmp_path / "german.po", status=1).err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("notes.po", "My notes")]
