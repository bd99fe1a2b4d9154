"""The checks of the database, for the services that have one."""

from contextlib import closing

from oslo_config.cfg import ConfigOpts

from hostler.ledger import references
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations.version import require_current
from hostler.ledger.schema import counter
from hostler.model.checks import Status
from hostler.model.errors import ConfigError
from hostler.runtime.checks import Check


def _reach(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read():
        return f"{ledger.database.label} accepts a connection."


def _schema(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger:
        return f"It is at {require_current(ledger)}."


def _writes(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger:
        ledger.write(lambda tx: tx.execute(counter.update().values(written_at=tx.now)))
        ledger.database.check_space(thorough=True)
    return "It takes writes, and its disk has room."


def _names(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        if unknown := list(references.unknown_names(db, conf)):
            raise ConfigError(" | ".join(unknown))
    return "Each project, host, image and flavor that an option or an aggregate names exists."


DATABASE = [
    Check(
        "database",
        _reach,
        "Start the database server, create the database and its user, and check "
        "[database] connection.",
    ),
    Check("schema", _schema, "Run `hostler db sync`, as the database's owner.", needs="database"),
    Check(
        "writes",
        _writes,
        "Make room on the database's disk, or have [database] connection lead to the one server "
        "that takes writes.",
        needs="schema",
    ),
    Check("names", _names, "Mend the name, or make what it names.", "schema", Status.WARNING),
]
