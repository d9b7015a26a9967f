import sqlite3
import stat
from contextlib import closing

import pytest

from clmtracing import api
from clmtracing.watermark.codes import CodeSpace
from clmtracing.workspace import migrations
from tests.conftest import register
from tests.servers import openai, running


def code(workspace, name):
    return api.show(workspace, "w", name, secrets=True).code


def test_only_the_owner_can_read_a_workspace_or_its_backup(trained, tmp_path):
    archive = api.backup(trained, tmp_path / "backup.zip")
    restored = api.restore(archive, tmp_path / "restored")
    for path in (archive, trained.folder, restored.folder, *trained.folder.rglob("*"), *restored.folder.rglob("*")):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path
    assert api.patch_for(restored, "w", "leaker").to_bytes() == api.patch_for(trained, "w", "leaker").to_bytes()


def test_an_old_backup_never_hands_a_code_to_a_newcomer(scripted, tmp_path):
    api.backup(scripted.workspace, tmp_path / "old.zip")
    api.issue(scripted.workspace, "w", ["late leaker"])
    restored = api.restore(tmp_path / "old.zip", tmp_path / "restored")
    api.issue(restored, "w", ["newcomer"])
    assert code(restored, "newcomer") != scripted.code("late leaker")
    with running(openai(scripted.copy_of("late leaker"))) as server:
        unknown = api.trace(restored, "w", server.url)
        assert (unknown.verdict, unknown.recipients) == ("inconclusive", [])
        assert unknown.ownership_bound < 1e-6
        api.issue(restored, "w", ["Late  Leaker"])
        assert api.trace(restored, "w", server.url).recipients == ["Late Leaker"]


def test_backup_and_restore_overwrite_nothing(scripted, tmp_path):
    archive = api.backup(scripted.workspace, tmp_path / "backup.zip")
    with pytest.raises(api.CLMTracingError, match="already exists"):
        api.backup(scripted.workspace, archive)
    with pytest.raises(api.CLMTracingError, match="already exists"):
        api.restore(archive, scripted.workspace.folder)
    archive.write_bytes(archive.read_bytes()[:-40])
    with pytest.raises(api.CLMTracingError, match="not a whole"):
        api.restore(archive, tmp_path / "restored")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["backup.zip", "workspace"]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["new", " LEAKER"], "already a recipient"),
        (["new", "New"], "twice"),
        (["new", "\u200b"], "empty"),
        (["new", "a\x1b[2J"], "control character"),
        (["new", "x" * 201], "at most 200"),
    ],
)
def test_one_bad_name_refuses_the_whole_list(scripted, names, message):
    with pytest.raises(api.CLMTracingError, match=message):
        api.issue(scripted.workspace, "w", names)
    assert api.recipients(scripted.workspace, "w", "new") == []


def test_existing_names_can_be_skipped(scripted):
    assert api.issue(scripted.workspace, "w", ["leaker", "new", "NEW"], skip_existing=True) == ["new"]


def test_two_names_never_share_a_code(workspace):
    register(workspace, space=CodeSpace(kind="words", alphabets=[["aaaa", "bbbb"]] * 3))
    with pytest.raises(api.CLMTracingError, match="already another recipient's"):
        api.issue(workspace, "w", list("abcdefghi"))


def test_a_revoked_recipient_gets_no_copy_but_is_still_traced(scripted, tmp_path):
    before = scripted.code("leaker")
    api.revoke(scripted.workspace, "w", "leaker")
    with pytest.raises(api.CLMTracingError, match="revoked"):
        api.export(scripted.workspace, "w", "leaker", tmp_path / "copy")
    with pytest.raises(api.CLMTracingError, match="has recipients"):
        api.delete(scripted.workspace, "w")
    with running(openai(scripted.copy_of("leaker"))) as server:
        assert scripted.trace(server.url).recipients == ["leaker"]
    assert api.revoke(scripted.workspace, "w", "leaker", undo=True)["revoked"] is None
    assert scripted.code("leaker") == before


@pytest.mark.parametrize("name", ["../../escape", "x'); DROP TABLE recipients; --", "100%_"])
def test_names_are_never_paths_or_sql(workspace, name):
    watermark = register(workspace, name)
    api.issue(workspace, name, [name, "other"])
    assert [found["name"] for found in api.recipients(workspace, name, name)] == [name]
    assert watermark.patch_file(name).resolve().parent.parent == workspace.folder / "watermarks"


def test_foreign_newer_and_damaged_folders_are_refused(workspace, tmp_path):
    with pytest.raises(api.CLMTracingError, match="not a workspace"):
        api.Workspace(tmp_path)
    with closing(sqlite3.connect(workspace.folder / "registry.sqlite")) as database:
        database.execute("PRAGMA user_version = 999")
    with pytest.raises(api.CLMTracingError, match="newer"):
        api.Workspace(workspace.folder)
    (workspace.folder / "registry.sqlite").write_text("not a database" * 20)
    with pytest.raises(api.CLMTracingError, match="cannot be used"):
        api.Workspace(workspace.folder)


def test_an_older_registry_gains_the_newer_tables_and_keeps_its_rows(tmp_path, monkeypatch):
    with monkeypatch.context() as older:
        older.setattr(migrations, "SCRIPTS", migrations.SCRIPTS[:1])
        register(api.Workspace(tmp_path))
    assert (api.cater_names(workspace := api.Workspace(tmp_path)), api.show(workspace, "w").stage) == ([], "ready")
