"""This release on the ledger of two made-up later ones: one adds, and the next removes."""

import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path
from unittest import mock

import pytest
import sqlalchemy as sa
from alembic.script import ScriptDirectory
from msgspec.inspect import type_info

from hostler.ledger import hosts, migrate, processes, schema, version
from hostler.ledger.columns import Packed
from hostler.ledger.ledger import Ledger
from hostler.model.errors import ConfigError, Conflict, Unavailable
from hostler.model.hosts import Role
from tests.upgrades import releases
from tests.upgrades.cloud import Cloud

THIS, ADDS, REMOVES = version.SCHEMA_VERSION, "9001", "9002"
_MIGRATIONS = {
    ADDS: f"""
down_revision, oldest_release = "{THIS}", "{THIS}"

def upgrade():
    op.add_column("servers", sa.Column("colour", sa.String(64)))
    op.add_column("events", sa.Column("weight", sa.Integer, nullable=False, server_default="0"))
    op.create_index("ix_servers_colour", "servers", ["colour"])
    op.create_table("snapshots", sa.Column("id", sa.String(64), primary_key=True))
""",
    REMOVES: f"""
down_revision, oldest_release = "{ADDS}", "{ADDS}"

def upgrade():
    op.drop_table("seen_addresses")
""",
}


@contextmanager
def later_release(newest, folder):
    """Within the block, this code takes itself for that release."""
    config, scripts = migrate.alembic_config(), folder / f"migrations-{newest}"
    source = Path(config.get_main_option("script_location"))
    shutil.copytree(source, scripts, dirs_exist_ok=True)
    for number, text in _MIGRATIONS.items():
        if number <= newest:
            head = f'import sqlalchemy as sa\nfrom alembic import op\nrevision = "{number}"'
            (scripts / "versions" / f"v{number}.py").write_text(head + text)
    config.set_main_option("script_location", str(scripts))
    with (
        mock.patch.object(migrate, "alembic_config", lambda: config),
        mock.patch.multiple(version, SCHEMA_VERSION=newest, NEEDED_SCHEMA=ADDS),
    ):
        yield


def with_unknown_fields(value, kind):
    """Adds one to each struct in a JSON value, however deep."""
    kind = getattr(kind, "type", kind)  # a field, or a type with metadata
    for option in getattr(kind, "types", ()):
        value = with_unknown_fields(value, option)
    if hasattr(kind, "fields") and isinstance(value, list):
        return [
            *map(with_unknown_fields, value, kind.fields),
            *(["later"] if len(value) == len(kind.fields) else []),
        ]
    if hasattr(kind, "fields") and isinstance(value, dict):
        fields = {field.encode_name: field for field in kind.fields}
        known = {key: with_unknown_fields(each, fields.get(key)) for key, each in value.items()}
        return known | {"later": {"unknown": [1]}}
    if hasattr(kind, "item_type") and isinstance(value, list):
        return [with_unknown_fields(each, kind.item_type) for each in value]
    return value


def write_as_a_later_release(ledger):
    """Returns how many stored values it gave unknown fields."""
    changed = 0
    with ledger.transaction() as tx:
        tx.execute(sa.text("UPDATE servers SET colour = 'red'"))
        columns = (column for table in schema.metadata.tables.values() for column in table.c)
        for column in (each for each in columns if isinstance(each.type, Packed)):
            raw, kind = sa.type_coerce(column, sa.Text), type_info(column.type.kind)
            for text in set(tx.execute(sa.select(raw)).scalars()) - {None}:
                if (later := with_unknown_fields(json.loads(text), kind)) != json.loads(text):
                    new = {column: sa.type_coerce(json.dumps(later), sa.Text)}
                    changed += tx.execute(
                        column.table.update().where(raw == text).values(new)
                    ).rowcount
    return changed


def test_a_running_service_outlasts_an_addition_and_holds_up_a_removal(empty_database, tmp_path):
    url = empty_database
    releases.copy_ledger(releases.write_ledger(releases.RELEASES[-1], tmp_path / "old.db"), url)
    migrate.upgrade(url)
    with Cloud(tmp_path, url) as cloud:
        ledger, demo = cloud.ledger, cloud.log_in("demo")
        before = demo.servers()
        ledger.write(lambda tx: processes.beat(tx, Role.CONDUCTOR, ["old"]))

        with later_release(ADDS, tmp_path):
            with pytest.raises(ConfigError, match=f"needs {ADDS}. Run `hostler db sync`"):
                version.require_current(ledger)
            assert migrate.upgrade(url) == ADDS
        assert write_as_a_later_release(ledger) > 30
        assert version.require_current(ledger) == migrate.upgrade(url) == ADDS
        assert demo.servers() == before
        scheduler = cloud.start_scheduler()
        ledger.write(lambda tx: hosts.set_disabled(tx, "numa-1", False, None))  # it was drained
        new = demo.boot("new", flavorRef="pinned", imageRef=before["web"]["image"]["id"])
        assert scheduler.place([new])
        demo.act(before["pinned"]["id"], "os-stop")
        with ledger.read() as db:
            colours = dict(db.execute(sa.text("SELECT name, colour FROM servers")).all())
            assert host_of(db, new) == "numa-1"
        assert (colours["pinned"], colours["new"]) == ("red", None)

        with later_release(REMOVES, tmp_path):
            assert version.require_current(ledger) == ADDS  # it need not wait for a removal
            with pytest.raises(Conflict, match="the conductor old, the scheduler agent"):
                migrate.upgrade(url)
        assert version.require_current(ledger) == ADDS

        scheduler.stop()
        with later_release(REMOVES, tmp_path):
            assert migrate.upgrade(url, down_time=0) == REMOVES
        with later_release(ADDS, tmp_path):
            assert version.require_current(ledger) == REMOVES
        for refused in (lambda: version.require_current(ledger), lambda: migrate.upgrade(url)):
            with pytest.raises(ConfigError, match=f"know schema {ADDS}.*Upgrade Hostler"):
                refused()
        with pytest.raises(Unavailable, match="Upgrade Hostler"):
            ledger.write(lambda _: None)


def host_of(db, server_id):
    return db.execute(sa.select(schema.servers.c.host).filter_by(id=server_id)).scalar_one()


def test_services_of_the_release_before_do_not_hold_up_a_removal(tmp_path):
    url = f"sqlite:///{tmp_path}/ledger.db"
    with later_release(ADDS, tmp_path), closing(Ledger(url)) as ledger:
        migrate.upgrade(url)
        with ledger.transaction() as tx:
            processes.beat(tx, Role.CONDUCTOR, ["upgraded"])
            tx.execute(schema.processes.update().values(known_schema=ADDS))
            processes.beat(tx, Role.AGENT, ["has no database"])
    with later_release(REMOVES, tmp_path):
        assert migrate.upgrade(url) == REMOVES


def test_no_migration_shuts_out_the_release_before_it():
    scripts = ScriptDirectory.from_config(migrate.alembic_config())
    numbers = [script.revision for script in scripts.walk_revisions()]
    assert numbers == [f"{n:04}" for n in range(len(numbers), 0, -1)]  # they compare as text
    assert version.NEEDED_SCHEMA in numbers
    released = {releases.schema_of(release) for release in releases.RELEASES}
    for script in scripts.walk_revisions():
        if script.down_revision:
            assert script.module.oldest_release <= max(n for n in released if n < script.revision)
