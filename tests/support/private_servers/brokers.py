"""`url` logs in as a user who may do everything."""

import json
from pathlib import Path

from tests.support.private_servers.base import HOST, PrivateServer, find_program, listens
from tests.support.waiting import until

PASSWORD = "s3cret"


class PrivateRedis(PrivateServer):
    """`users` has the ACL rules of each further user, whose password is PASSWORD.

    It also listens on `socket_path`, which `socket_url` names.
    """

    def __init__(self, authority=None, users=None):
        super().__init__(authority)
        self._users = users or {}

    def url_of(self, user):
        return f"{'rediss' if self.authority else 'redis'}://{user}:{PASSWORD}@{HOST}:{self.port}"

    def _prepare(self):
        self.socket_path = self.folder / "redis.sock"
        self.url = self.url_of("")
        self.socket_url = f"redis+unix://:{PASSWORD}@{self.socket_path}"
        lines = [f"bind {HOST}", f"unixsocket {self.socket_path}", 'save ""']
        lines += [f"requirepass {PASSWORD}"]
        lines += [f"user {name} on >{PASSWORD} {rules}" for name, rules in self._users.items()]
        if self.authority:
            lines += ["port 0", f"tls-port {self.port}", f"tls-ca-cert-file {self.ca}"]
            lines += [f"tls-cert-file {self.cert}", f"tls-key-file {self.key}"]
        else:
            lines += [f"port {self.port}"]
        (self.folder / "redis.conf").write_text("\n".join(lines))
        return [find_program("redis-server", "valkey-server"), self.folder / "redis.conf"]

    def _is_ready(self):
        return listens(self.port) and self.socket_path.exists()


class PrivateRabbitMQ(PrivateServer):
    """`users` has the configure, write and read patterns of each further user. It starts slowly."""

    def __init__(self, authority=None, users=None):
        super().__init__(authority)
        self._users = {"hostler": (".*", ".*", ".*")} | (users or {})

    def url_of(self, user):
        return f"rabbit://{user}:{PASSWORD}@{HOST}:{self.port}/hostler"

    def _prepare(self):
        # The program on PATH is a wrapper, which runs the machine's own node.
        folders = [Path("/usr/lib/rabbitmq/bin")]
        program = find_program("rabbitmq-server", also_in=folders)
        self.url = self.url_of("hostler")
        names_port = self._reserve_port()
        self._environment |= {
            "HOME": str(self.folder),
            "ERL_EPMD_PORT": str(names_port),
            "ERL_EPMD_ADDRESS": HOST,
            "RABBITMQ_NODENAME": f"private{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(self._reserve_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_CONFIG_FILE": str(self._write_configuration()),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none "
            "-kernel inet_dist_use_interface {127,0,0,1}",
        }
        # Erlang would start its name server as a daemon, and leave it running.
        names = self._spawn([find_program("epmd")])
        self._held.callback(names.wait)
        self._held.callback(names.kill)
        until(lambda: listens(names_port), "epmd to start")
        return [program]

    def _write_configuration(self):
        definitions = {
            "vhosts": [{"name": "hostler"}],
            "users": [{"name": name, "password": PASSWORD, "tags": ""} for name in self._users],
            "permissions": [
                {
                    "user": name,
                    "vhost": "hostler",
                    "configure": may[0],
                    "write": may[1],
                    "read": may[2],
                }
                for name, may in self._users.items()
            ],
        }
        (self.folder / "definitions.json").write_text(json.dumps(definitions))
        settings = {"load_definitions": self.folder / "definitions.json"}
        if self.authority:
            settings |= {
                "listeners.tcp": "none",
                "listeners.ssl.1": f"{HOST}:{self.port}",
                "ssl_options.cacertfile": self.ca,
                "ssl_options.certfile": self.cert,
                "ssl_options.keyfile": self.key,
                "ssl_options.verify": "verify_peer",
                "ssl_options.fail_if_no_peer_cert": "true",
            }
        else:
            settings["listeners.tcp.1"] = f"{HOST}:{self.port}"
        path = self.folder / "rabbitmq.conf"
        path.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        return path

    def _is_ready(self):
        return listens(self.port)
