import gzip
import sys
from contextlib import closing
from subprocess import PIPE, Popen
from unittest.mock import Mock

import pytest

from hostler.cli.main import main
from hostler.ledger import flavors, schema, servers
from hostler.ledger.backup import dump
from hostler.ledger.backup.controllers import Controller
from hostler.ledger.ledger import Ledger
from hostler.model.hosts import Role
from tests.support import values

ODD = values.flavor(name='é\U0001f600 "\\\n', rxtx_factor=0.1 + 0.2, extra_specs={"k": "\u2028"})


@pytest.fixture
def db(tmp_path, capsys):
    """Runs `hostler db` on a ledger, and gives its exit status and all that it printed."""

    def run(url, *arguments):
        conf = tmp_path / "db.conf"
        conf.write_text(
            f"[DEFAULT]\nstate_path = {tmp_path}\ntransport_url = redis://127.0.0.1:1/0\n"
            f"[database]\nconnection = {url}\n"
        )
        status = main(["db", *map(str, arguments), "--config-file", str(conf)])
        return status, "".join(capsys.readouterr())

    return run


def _flavors(ledger):
    with ledger.read() as db:
        return list(flavors.get_many(db, [ODD.id, values.flavor(2).id]).values())


def test_a_backup_is_private_and_fills_another_database(any_ledger, any_ledger_url, db, tmp_path):
    any_ledger.write(lambda tx: flavors.add(tx, ODD))
    file, fresh = tmp_path / "backup", f"sqlite:///{tmp_path}/fresh.db"
    status, said = db(any_ledger_url, "backup", file)
    assert (status, file.stat().st_mode & 0o777) == (0, 0o600)
    assert "the keys" in said
    assert "image files" in said
    assert db(fresh, "restore", file)[0] == 0
    with closing(Ledger(fresh)) as restored:
        assert _flavors(restored) == [ODD]

    any_ledger.write(lambda tx: flavors.add(tx, values.flavor(2)))
    status, said = db(any_ledger_url, "restore", file)
    assert (status, "--overwrite" in said, len(_flavors(any_ledger))) == (2, True, 2)
    assert db(any_ledger_url, "restore", file, "--overwrite")[0] == 0
    assert _flavors(any_ledger) == [ODD]


def test_a_restore_is_refused_until_every_service_has_stopped(
    any_ledger, any_ledger_url, db, tmp_path
):
    db(any_ledger_url, "backup", tmp_path / "backup")
    any_ledger.write(lambda tx: flavors.add(tx, ODD))
    twins = [Controller(any_ledger, Role.CONDUCTOR, "control") for _ in range(2)]
    for controller in twins:
        controller.sign_on()
    for controller in twins:
        status, said = db(any_ledger_url, "restore", tmp_path / "backup", "--overwrite")
        assert (status, _flavors(any_ledger)) == (2, [ODD])
        assert "still running on this ledger: the conductor control" in said
        controller.sign_off()
    assert db(any_ledger_url, "restore", tmp_path / "backup", "--overwrite")[0] == 0


def test_a_service_that_was_killed_holds_up_no_restore(ledger_url, db, tmp_path):
    db(ledger_url, "backup", tmp_path / "backup")
    with closing(Ledger(ledger_url)) as ledger:
        Controller(ledger, Role.SCHEDULER, "control").sign_on()
    assert db(ledger_url, "restore", tmp_path / "backup")[0] == 0


def test_a_restore_is_refused_beside_a_service_whose_ledger_was_moved_away(
    ledger_url, db, tmp_path
):
    db(ledger_url, "backup", tmp_path / "backup")
    service = f"from {Ledger.__module__} import *; it = Ledger({ledger_url!r}); print(); input()"
    with Popen([sys.executable, "-uc", service], stdin=PIPE, stdout=PIPE) as running:
        running.stdout.readline()
        (tmp_path / "ledger.db").rename(tmp_path / "damaged.db")
        status, said = db(ledger_url, "restore", tmp_path / "backup")
        running.kill()
    assert (status, "Another program is connected" in said) == (2, True)


def test_a_restore_first_saves_what_it_replaces(ledger, ledger_url, db, tmp_path):
    db(ledger_url, "backup", tmp_path / "empty")
    for count in (1, 2):
        ledger.write(lambda tx: flavors.add(tx, ODD))
        _, said = db(ledger_url, "restore", tmp_path / "empty", "--overwrite")
        copies = list(tmp_path.glob("before-restore-*.backup"))
        assert (_flavors(ledger), len(copies)) == ([], count)
    [copy] = [each for each in copies if f"saved to {each}." in said]
    assert copy.stat().st_mode & 0o777 == 0o600
    assert db(ledger_url, "restore", copy)[0] == 0
    assert _flavors(ledger) == [ODD]


def test_a_restore_brings_no_revoked_token_back(ledger, ledger_url, db, tmp_path):
    def revoke(audit_id):
        row = {"audit_id": audit_id, "expires_at": 1.0}
        ledger.write(lambda tx: tx.execute(schema.revoked_tokens.insert(), row))

    revoke("before")
    db(ledger_url, "backup", tmp_path / "backup")
    revoke("after")
    assert db(ledger_url, "restore", tmp_path / "backup", "--overwrite")[0] == 0
    with ledger.read() as rows:
        assert set(rows.execute(schema.revoked_tokens.select()).scalars()) == {"before", "after"}


def test_a_ledger_that_cannot_be_saved_is_not_replaced(
    ledger, ledger_url, db, tmp_path, monkeypatch
):
    db(ledger_url, "backup", tmp_path / "empty")
    ledger.write(lambda tx: flavors.add(tx, ODD))
    monkeypatch.setattr(dump, "save", Mock(side_effect=OSError(28, "No space left on device")))
    status, said = db(ledger_url, "restore", tmp_path / "empty", "--overwrite")
    assert (status, "No space left" in said, _flavors(ledger)) == (2, True, [ODD])


def test_a_backup_of_a_new_ledger_does_not_destroy_that_of_the_lost_one(
    ledger, ledger_url, db, tmp_path
):
    ledger.write(lambda tx: flavors.add(tx, ODD))
    db(ledger_url, "backup", daily := tmp_path / "daily.backup")
    good, fresh = daily.read_bytes(), f"sqlite:///{tmp_path}/fresh.db"
    db(fresh, "sync")
    said = "".join(db(fresh, "backup", daily)[1] for _ in range(2))
    [kept] = tmp_path.glob("daily-*.backup")
    assert (kept.read_bytes(), said.count(f"kept as {kept}")) == (good, 1)


def test_a_backup_shows_one_instant_and_holds_up_no_writer(any_ledger, tmp_path, monkeypatch):
    any_ledger.write(lambda tx: servers.add(tx, [values.server() for _ in range(201)]))
    write, counts = dump.write_file, {}

    def with_a_write_at_each_page(pages):
        for page in pages:
            counts[page.table] = counts.get(page.table, 0) + len(page.rows)
            any_ledger.write(lambda tx: servers.add(tx, [values.server()]))
            yield page

    monkeypatch.setattr(
        dump, "write_file", lambda f, h, pages: write(f, h, with_a_write_at_each_page(pages))
    )
    with (tmp_path / "backup").open("wb") as file:
        dump.save(any_ledger, file)
    assert counts[schema.servers.name] == 201


def _repacked(change):
    return lambda data: gzip.compress(change(gzip.decompress(data)))


def _with_its_flavor_twice(text):
    *lines, page, _ = text.splitlines(keepends=True)
    return b"".join([*lines, page, page, b'{"type":"_End","rows":3}\n'])


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda data: b"", "is not a backup"),
        (lambda data: b"SQLite format 3", "is not a backup"),
        (lambda data: data[:-1], "cut short"),
        (lambda data: data[: len(data) // 2], "cut short"),
        (lambda data: data[:-40] + bytes([data[-40] ^ 1]) + data[-39:], "damaged"),
        (lambda data: data + data, "damaged"),
        (_repacked(lambda text: text[: text.rindex(b'{"type"')]), "cut short"),
        (_repacked(lambda text: text.replace(b'"schema":"', b'"schema":"9')), "another release"),
        (_repacked(_with_its_flavor_twice), "the database refuses"),
    ],
)
def test_a_damaged_backup_changes_nothing(ledger, ledger_url, db, tmp_path, damage, complaint):
    file = tmp_path / "backup"
    ledger.write(lambda tx: flavors.add(tx, ODD))
    db(ledger_url, "backup", file)
    ledger.write(lambda tx: flavors.add(tx, values.flavor(2)))
    file.write_bytes(damage(file.read_bytes()))
    status, said = db(ledger_url, "restore", file, "--overwrite")
    assert (status, len(_flavors(ledger))) == (2, 2)
    assert complaint in said


def test_a_failed_backup_leaves_the_last_one(ledger_url, db, tmp_path, monkeypatch):
    def disk_full(ledger, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    (folder := tmp_path / "backups").mkdir()
    assert [db(ledger_url, "backup", folder / "daily")[0] for _ in range(2)] == [0, 0]
    whole = (folder / "daily").read_bytes()
    monkeypatch.setattr(dump, "save", disk_full)
    assert "No space left" in db(ledger_url, "backup", folder / "daily")[1]
    assert [path.read_bytes() for path in folder.iterdir()] == [whole]


def test_wrong_paths_are_refused(ledger_url, db, tmp_path):
    assert "is not a backup" in db(ledger_url, "backup", tmp_path / "ledger.db")[1]
    assert "is not a backup" in db(ledger_url, "backup", tmp_path)[1]
    assert "No such file" in db(ledger_url, "backup", tmp_path / "no" / "file")[1]
    assert "No such file" in db(ledger_url, "restore", tmp_path / "none")[1]
    assert "not a regular file" in db(ledger_url, "restore", tmp_path)[1]
