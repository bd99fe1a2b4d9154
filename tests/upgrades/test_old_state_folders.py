"""Real processes take over a release's state folder, and its backup."""

import sqlite3
import tarfile
import time
from contextlib import closing
from pathlib import Path

import pytest

from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.settings import UpOptions
from hostler.cli.main import main
from hostler.ledger.backup import dump as backup_file
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import get_many, leftovers
from tests.support.waiting import until
from tests.upgrades import releases
from tests.upgrades.record_state_folder import IMAGE_DATA, image_file, log_in, states

ARCHIVES = sorted(Path(__file__).with_name("state_folders").glob("*.tar.gz"))
ACTIVE = "ACTIVE", None


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.name.removesuffix(".tar.gz"))
def folder(request, tmp_path):
    with tarfile.open(request.param) as packed:
        packed.extractall(tmp_path, filter="tar")
    return tmp_path


def violations(admin):
    return admin.compute("GET", "/hostler/audit")["violations"]


def test_up_resumes_the_cloud_and_its_tasks_end_well(folder):
    with closing(sqlite3.connect(folder / "cloud/data/ledger.sqlite")) as db, db:
        # As after an upgrade that took a minute, however old the fixture is.
        db.execute("UPDATE servers SET task_started_at = ? WHERE task NOT NULL", [time.time() - 60])
    with LocalCloud(folder / "cloud", UpOptions(port=0)) as cloud, log_in(cloud) as admin:
        expected = dict.fromkeys(("running", "building", "rebuilding", "moving"), ACTIVE) | {
            "stopping": ("SHUTOFF", None),
            "resizing": ("VERIFY_RESIZE", None),
            "reserved": ("BUILD", "waiting"),
        }
        until(lambda: states(admin) == expected, lambda: states(admin))
        moves = admin.compute("GET", "/os-migrations")["migrations"]
        assert [move["status"] for move in moves] == ["finished", "completed"]
        assert admin.compute("GET", "/limits")["limits"]["absolute"]["maxTotalInstances"] == 30
        [image] = admin.image("GET", "/v2/images", name="tiny")["images"]
        assert image_file(cloud, admin, "GET", image["id"]) == IMAGE_DATA
        assert violations(admin) == []
    assert not any("Traceback" in log.read_text() for log in cloud.state.log.iterdir())


def test_the_backup_restores_and_a_repair_settles_it(folder, capsys):
    for lost in (folder / "cloud/data").glob("ledger.sqlite*"):
        lost.unlink()
    assert restore(folder, f"sqlite:///{folder}/cloud/data/ledger.sqlite") == 0
    assert "Restored 8 servers and 3 hosts" in capsys.readouterr().out
    with LocalCloud(folder / "cloud", UpOptions(port=0)) as cloud, log_in(cloud) as admin:
        assert admin.compute("POST", "/hostler/repair", {})["violations"] == []
        # None of the tasks had reached its host, and a restore sends none again.
        untouched = "running", "stopping", "deleting", "rebuilding", "moving", "resizing"
        assert states(admin) == dict.fromkeys(untouched, ACTIVE) | {
            "building": ("ERROR", None),
            "reserved": ("BUILD", "waiting"),
        }


def test_the_backup_restores_into_each_database(folder, empty_database):
    with closing(sqlite3.connect(folder / "cloud/data/ledger.sqlite")) as db:
        names = dict(db.execute("SELECT id, name FROM servers"))
    assert restore(folder, empty_database) == 0
    with closing(Ledger(empty_database)) as ledger, ledger.read() as db:
        assert {id_: server.name for id_, server in get_many(db, names).items()} == names


def test_an_old_backup_keeps_what_a_returning_host_must_remove(folder):
    with closing(sqlite3.connect(folder / "cloud/data/ledger.sqlite")) as db:
        [(server_id,)] = db.execute("SELECT id FROM servers WHERE name = 'running'")
    owed = {"host": "away", "server_id": server_id, "generation": 1, "verb": "discard"}
    with (folder / "backup").open("r+b") as file:
        header, pages = backup_file.read_file(file)
        row = [owed.get(name, "req-old") for name in header.columns["leftovers"]]
        pages = [*pages, backup_file.Page("leftovers", [row])]
        file.seek(0)
        file.truncate()
        backup_file.write_file(file, header, pages)
    url = f"sqlite:///{folder}/new.db"
    assert restore(folder, url) == 0
    with closing(Ledger(url)) as ledger, ledger.read() as db:
        [command] = leftovers.on_hosts(db, ["away"])
    assert (command.host, command.server_id, command.generation, command.operation) == tuple(
        owed.values()
    )


def test_a_ledger_can_be_backed_up_before_it_is_migrated(folder, empty_database):
    def contents():
        with (folder / "backup").open("rb") as file:
            header, pages = backup_file.read_file(file)
            rows = [(page.table, repr(row)) for page in pages for row in page.rows]
        return header.schema, header.columns, sorted(rows)

    columns = contents()[:2]
    old = f"sqlite:///{folder}/cloud/data/ledger.sqlite"
    assert db_command("backup", folder, old) == 0
    from_sqlite = contents()
    assert from_sqlite[:2] == columns  # so the release that wrote the ledger can restore it
    releases.copy_ledger(old, empty_database)
    assert db_command("backup", folder, empty_database) == 0
    assert contents() == from_sqlite
    assert restore(folder, f"sqlite:///{folder}/new.db") == 0


def restore(folder, url):
    return db_command("restore", folder, url)


def db_command(action, folder, url):
    (conf := folder / "db.conf").write_text(
        f"[DEFAULT]\nstate_path = {folder}\ntransport_url = file://{folder}/broker\n"
        f"[database]\nconnection = {url}\n"
    )
    return main(["db", action, str(folder / "backup"), "--config-file", str(conf)])
