"""Results and secrets that are lost, older, foreign or damaged."""

import os
import shutil

import pytest

from support.warehouse import change_key, contents, format_2_study, trendlink, update

RESULTS = "warehouse/trends.duckdb"


def refusals(study, out):
    """What each command that needs private/ says. None may change the warehouse."""
    before = contents(study / "warehouse")
    commands = [
        ("update", "--direct"),
        ("update",),
        ("verify",),
        ("release", "next"),
        ("erase", "--reason", "why"),
        ("export", "--out", out, "--person-scores"),
    ]
    said = [trendlink(*words, study, status=1).err for words in commands]
    assert contents(study / "warehouse") == before
    return said


def replace(path, content):
    path.unlink()
    path.write_bytes(content)


def test_deleted_results_are_not_started_again(published, tmp_path):
    trendlink("release", "report-2023", published)
    (published / RESULTS).unlink()
    change_key(published)
    for message in [*refusals(published, tmp_path / "out"), trendlink("trend", published, status=1).err]:
        assert "trends.duckdb: it is missing" in message
        assert "Restore" in message


@pytest.mark.slow
@pytest.mark.parametrize("later", [("release", "report-2023"), ("update", "--direct")])
def test_an_older_copy_is_refused_until_the_loss_is_accepted(published, tmp_path, later):
    older = (published / RESULTS).read_bytes()
    change_key(published)
    trendlink(*later, published)
    replace(published / RESULTS, older)
    assert all("trends.duckdb: it is an older copy" in each for each in refusals(published, tmp_path / "out"))
    (published / "warehouse" / "private" / "manifest.json").unlink()
    assert "Published version 2" in update(published).out


def test_results_that_are_ahead_of_their_manifest_are_what_a_kill_leaves(published):
    manifest = published / "warehouse" / "private" / "manifest.json"
    behind = manifest.read_bytes()
    trendlink("release", "first", published)
    replace(manifest, behind)
    trendlink("release", "second", published)


def test_format_2_notices_deleted_results_too(tmp_path):
    study = format_2_study(tmp_path)
    (study / RESULTS).unlink()
    assert "trends.duckdb: it is missing" in update(study, status=1).err


def test_results_of_another_warehouse_are_refused(published, tmp_path):
    other = format_2_study(tmp_path / "other")
    replace(published / RESULTS, (other / RESULTS).read_bytes())
    assert "another warehouse" in update(published, status=1).err


@pytest.mark.parametrize(
    ("secret", "said"),
    [(b"", "empty"), (b"\xff" * 64, "damaged"), (b"ab" * 32, "not the secret"), (None, "missing")],
)
def test_a_wrong_secret_is_refused(published, tmp_path, secret, said):
    path = published / "warehouse" / "private" / "secret"
    path.unlink() if secret is None else replace(path, secret)
    assert all(f"secret: it is {said}" in each for each in refusals(published, tmp_path / "out"))
    trendlink("trend", published)


@pytest.mark.slow
def test_damaged_results_are_named_wherever_the_damage_lies(published, tmp_path):
    path, out = published / RESULTS, tmp_path / "out"
    whole, trend = path.read_bytes(), trendlink("trend", published).out
    offsets = [10, 5_000, 300_000, *range(600_000, len(whole), len(whole) // 3), len(whole) - 255_000]
    copies = [whole[:at] + b"XXXX" + whole[at + 4 :] for at in offsets]
    for content in [*copies, whole[: len(whole) // 2], b""]:
        replace(path, content)
        assert "trends.duckdb: it " in trendlink("verify", published, status=1).err
        # A command that reads no damaged block still gives the right figures.
        for words in (
            ("trend",),
            ("sql", "FROM estimates"),
            ("export", "--out", out),
            ("update", "--direct"),
        ):
            ran = trendlink(*words, published, status=None)
            assert ran.status == 0 or "trends.duckdb: it is damaged" in ran.err, ran.err
            assert ran.status or words[0] != "trend" or ran.out == trend
        shutil.rmtree(out, ignore_errors=True)


def test_results_are_for_the_owners_group_which_an_update_keeps(published):
    path = published / RESULTS
    groups = [4321] if os.getuid() == 0 else [gid for gid in os.getgroups() if gid != os.getgid()]
    group = groups[0] if groups else os.getgid()
    os.chown(path, -1, group)
    path.chmod(0o444)  # as format 2 had it
    trendlink("release", "first", published)
    assert (path.stat().st_mode & 0o777, path.stat().st_gid) == (0o440, group)
