"""Which chassis offer to be gateways."""

from conductor.ovn.mapping.values import Gateways
from conductor.ovn.ovsdb import Connection, Database

_COLUMNS = ["name", "other_config"]


def read_gateways(connection: Connection) -> Gateways:
    gateways = {}
    for chassis in connection.select("Chassis", _COLUMNS):
        config = dict(chassis["other_config"][1])
        if "enable-chassis-as-gw" in config.get("ovn-cms-options", "").split(","):
            mappings = filter(None, config.get("ovn-bridge-mappings", "").split(","))
            gateways[chassis["name"]] = frozenset(each.partition(":")[0] for each in mappings)
    return gateways


class GatewayWatcher:
    """While the database is away, `gateways` stays as it was."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._connection: Connection | None = None
        self.gateways: Gateways | None = None

    def look(self) -> None:
        try:
            if self._connection is None:
                self._connection = self._database.connect()
                self._connection.monitor({"Chassis": _COLUMNS})
            else:
                self._connection.ping()
                if not self._connection.updates():
                    return
            self.gateways = read_gateways(self._connection)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
