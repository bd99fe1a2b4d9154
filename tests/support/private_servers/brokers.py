"""`url` logs in as a user who may do everything."""

import json
import os
import secrets
import socket
from contextlib import closing
from pathlib import Path

import redis

from tests.support import services
from tests.support.private_servers.base import HOST, PrivateServer, find_program, listens
from tests.support.waiting import until

PASSWORD = "s3cret"
_ERLANG_FLAGS = (
    "+S 1:1 +sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}"
)


class PrivateRedis(PrivateServer):
    """`users` has the ACL rules of each further user, whose password is PASSWORD.

    It also listens on `socket_path`, which `socket_url` names.
    """

    def __init__(self, authority=None, users=None, settings=()):
        super().__init__(authority)
        self._users, self._settings = users or {}, settings

    def command(self, *words):
        secure = {}
        if self.authority:
            secure = {"ssl": True, "ssl_ca_certs": self.ca}
            secure |= {"ssl_certfile": self.cert, "ssl_keyfile": self.key}
        with closing(redis.Redis(HOST, self.port, password=PASSWORD, **secure)) as client:
            return client.execute_command(*words)

    def url_of(self, user):
        return f"{'rediss' if self.authority else 'redis'}://{user}:{PASSWORD}@{HOST}:{self.port}"

    def _prepare(self):
        self.socket_path = self.folder / "redis.sock"
        self.url = self.url_of("")
        self.socket_url = f"redis+unix://:{PASSWORD}@{self.socket_path}"
        lines = [f"bind {HOST}", f"unixsocket {self.socket_path}", 'save ""']
        lines += [f"requirepass {PASSWORD}", *self._settings]
        lines += [f"user {name} on >{PASSWORD} {rules}" for name, rules in self._users.items()]
        if self.authority:
            lines += ["port 0", f"tls-port {self.port}", f"tls-ca-cert-file {self.ca}"]
            lines += [f"tls-cert-file {self.cert}", f"tls-key-file {self.key}"]
            lines += ["tls-replication yes"]
        else:
            lines += [f"port {self.port}"]
        (self.folder / "redis.conf").write_text("\n".join(lines))
        return [find_program("redis-server", "valkey-server"), self.folder / "redis.conf"]

    def _is_ready(self):
        with socket.socket(socket.AF_UNIX) as probe:  # its file is there before it listens
            return listens(self.port) and probe.connect_ex(str(self.socket_path)) == 0


class PrivateSentinel(PrivateRedis):
    """It alone watches `master`, under the name "cloud", and asks for PASSWORD itself."""

    def __init__(self, master, users=None):
        settings = [f"monitor cloud {HOST} {master.port} 1", f"auth-pass cloud {PASSWORD}"]
        settings += ["down-after-milliseconds cloud 2000", "failover-timeout cloud 5000"]
        super().__init__(master.authority, users, [f"sentinel {line}" for line in settings])

    def _prepare(self):
        return [*super()._prepare(), "--sentinel"]

    def _is_ready(self):
        return listens(self.port)


class PrivateRabbitMQ(PrivateServer):
    """`users` has the configure, write and read patterns of each further user. It starts slowly."""

    def __init__(self, authority=None, users=None):
        super().__init__(authority)
        self._users = {"hostler": (".*", ".*", ".*")} | (users or {})

    def url_of(self, user):
        return f"rabbit://{user}:{PASSWORD}@{HOST}:{self.port}/hostler"

    def control(self, *words):
        self._run(self._program("rabbitmqctl"), *words)

    def _program(self, name):
        # The programs on PATH are wrappers, which run the machine's own node.
        return find_program(name, also_in=[Path("/usr/lib/rabbitmq/bin")])

    def _start_name_server(self):
        """Erlang would start it as a daemon, and leave it running."""
        port = self._reserve_port()
        self._environment |= {"ERL_EPMD_PORT": str(port), "ERL_EPMD_ADDRESS": HOST}
        names = self._spawn([self._program("epmd")])
        self._held.callback(names.wait)
        self._held.callback(names.kill)
        until(lambda: listens(port), "epmd to start")

    def _prepare(self):
        program = self._program("rabbitmq-server")
        self.url = self.url_of("hostler")
        self.node = f"private{self.port}@localhost"
        self._environment |= {
            "HOME": str(self.folder),
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self._reserve_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_CONFIG_FILE": str(self._write_configuration()),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": _ERLANG_FLAGS,
            "RABBITMQ_CTL_ERL_ARGS": _ERLANG_FLAGS,
        }
        self._start_name_server()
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


class PrivateRabbitMQ4(PrivateRabbitMQ):
    """A node of RabbitMQ 4, from HOSTLER_TEST_RABBITMQ4. It joins the cluster of `peer`."""

    def __init__(self, peer=None):
        super().__init__()
        prefix = os.environ.get("HOSTLER_TEST_RABBITMQ4")
        services.require(prefix is not None, "HOSTLER_TEST_RABBITMQ4 is not set")
        self._folders = [Path(prefix, "lib/rabbitmq/sbin"), Path(prefix, "bin")]
        self._environment["PATH"] = f"{prefix}/bin{os.pathsep}{os.environ['PATH']}"
        self._peer = peer

    def _program(self, name):
        return find_program(name, also_in=self._folders)

    def _prepare(self):
        cookie = self.folder / ".erlang.cookie"
        cookie.write_text(self._peer.cookie if self._peer else secrets.token_hex())
        cookie.chmod(0o400)
        self.cookie = cookie.read_text()
        return super()._prepare()

    def _start_name_server(self):
        if self._peer is None:
            super()._start_name_server()
        else:
            self._environment["ERL_EPMD_PORT"] = self._peer._environment["ERL_EPMD_PORT"]

    def _furnish(self):
        if self._peer:
            self.control("join_cluster", self._peer.node)
