"""A large file's header is read from its top only where the rest cannot change it."""

import pytest

from trendlink.flows.ingest.readers import delimited, formats
from trendlink.flows.ingest.readers.table import Source


@pytest.mark.parametrize(
    ("top", "positions"),
    [("id,q1\n", {}), ("id,Größe\n", {}), ("", {"id": (1, 3), "q1": (4, 9)})],
    ids=["ascii", "cp1252", "fixed width"],
)
def test_the_names_are_those_of_the_whole_file(tmp_path, monkeypatch, top, positions):
    for module in (delimited, formats):
        monkeypatch.setattr(module, "HEAD_BYTES", 1001)
    path = tmp_path / "large.txt"
    path.write_text(top + "17,Schule\n" * 1000 + "18,Zürich\n" * 50, encoding="cp1252")
    header, whole = (
        formats.open_table(path, Source(path.name, positions=positions, header_only=only))
        for only in (True, False)
    )
    assert header.possible_names == whole.possible_names >= set(top.strip().split(",") if top else positions)
