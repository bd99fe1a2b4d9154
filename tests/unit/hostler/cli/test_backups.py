import gzip
from contextlib import closing

import pytest

from hostler.cli.main import main
from hostler.ledger import backup, backup_file, flavors, schema, servers
from hostler.ledger.ledger import Ledger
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


def test_a_backup_shows_one_instant_and_holds_up_no_writer(any_ledger, tmp_path, monkeypatch):
    any_ledger.write(lambda tx: servers.add(tx, [values.server() for _ in range(201)]))
    write, counts = backup_file.write, {}

    def with_a_write_at_each_page(pages):
        for page in pages:
            counts[page.table] = counts.get(page.table, 0) + len(page.rows)
            any_ledger.write(lambda tx: servers.add(tx, [values.server()]))
            yield page

    monkeypatch.setattr(
        backup_file, "write", lambda f, h, pages: write(f, h, with_a_write_at_each_page(pages))
    )
    with (tmp_path / "backup").open("wb") as file:
        backup.save(any_ledger, file)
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
    monkeypatch.setattr(backup, "save", disk_full)
    assert "No space left" in db(ledger_url, "backup", folder / "daily")[1]
    assert [path.read_bytes() for path in folder.iterdir()] == [whole]


def test_wrong_paths_are_refused(ledger_url, db, tmp_path):
    assert "is not a backup" in db(ledger_url, "backup", tmp_path / "ledger.db")[1]
    assert "is not a backup" in db(ledger_url, "backup", tmp_path)[1]
    assert "No such file" in db(ledger_url, "backup", tmp_path / "no" / "file")[1]
    assert "No such file" in db(ledger_url, "restore", tmp_path / "none")[1]
    assert "not a regular file" in db(ledger_url, "restore", tmp_path)[1]
