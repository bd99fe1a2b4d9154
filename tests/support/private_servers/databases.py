"""Each has an empty database `hostler`, of a user `hostler`. `url` has no TLS parameters."""

import signal
import subprocess
from pathlib import Path

from tests.support.private_servers.base import HOST, PrivateServer, find_program, listens


class PrivatePostgreSQL(PrivateServer):
    account = "nobody"
    last_signal = signal.SIGQUIT

    def _prepare(self):
        versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._bin = Path(find_program("initdb", also_in=versions)).resolve().parent
        self.url = f"postgresql://hostler@{HOST}:{self.port}/hostler"
        data = self.folder / "data"
        self._make_data(data)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": self.folder,
            "dynamic_shared_memory_type": "mmap",
            "fsync": "off",  # what is written outlives a killed process all the same
        }
        if self.authority:
            settings |= {"ssl": "on", "ssl_ca_file": self.ca}
            settings |= {"ssl_cert_file": self.cert, "ssl_key_file": self.key}
            (data / "pg_hba.conf").write_text(
                f"local all all trust\nhostssl all all {HOST}/32 cert"
            )
        flags = [f"--{name}={value}" for name, value in settings.items()]
        return [self._bin / "postgres", "-D", data, *flags]

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def _make_data(self, data):
        self._run(
            self._bin / "initdb", "-Uhostler", "-Atrust", "-EUTF8", "--locale=C", "--no-sync", data
        )

    def _is_ready(self):
        return subprocess.run(self._client("pg_isready", "-q", "-dpostgres")).returncode == 0

    def _furnish(self):
        self._run(*self._client("createdb", "hostler"))

    def _client(self, name, *arguments):
        return [self._bin / name, "-h", self.folder, f"-p{self.port}", "-Uhostler", *arguments]


class PrivateMariaDB(PrivateServer):
    account = "nobody"

    def _prepare(self):
        self.url = f"mysql://hostler@{HOST}:{self.port}/hostler"
        common = [
            "--no-defaults",
            f"--datadir={self.folder / 'data'}",
            f"--tmpdir={self.folder}",
            "--innodb-log-file-size=8M",
            "--innodb-buffer-pool-size=32M",
            "--skip-name-resolve",
        ]
        self._run(find_program("mariadb-install-db"), *common, "--skip-test-db")
        requirement = "REQUIRE X509" if self.authority else ""
        (self.folder / "init.sql").write_text(
            "CREATE DATABASE IF NOT EXISTS hostler CHARACTER SET utf8mb4;\n"
            f"CREATE USER IF NOT EXISTS hostler@'{HOST}' {requirement};\n"
            f"GRANT ALL ON hostler.* TO hostler@'{HOST}';\n"
            f"CREATE USER IF NOT EXISTS admin@'{HOST}';\n"
            f"GRANT ALL ON *.* TO admin@'{HOST}';\n"
        )
        command = [find_program("mariadbd"), *common, f"--init-file={self.folder / 'init.sql'}"]
        command += [f"--bind-address={HOST}", f"--port={self.port}"]
        command += [f"--socket={self.folder / 'socket'}"]
        if self.authority:
            command += [f"--ssl-ca={self.ca}", f"--ssl-cert={self.cert}", f"--ssl-key={self.key}"]
        return command + self._flags()

    def execute(self, statement):
        """As an admin."""
        import pymysql

        with pymysql.connect(host=HOST, port=self.port, user="admin", autocommit=True) as client:
            cursor = client.cursor()
            cursor.execute(statement)
            return list(cursor.fetchall())

    def _flags(self):
        return []

    def start(self):
        self._starts = self.log().count("ready for connections")
        super().start()

    def _is_ready(self):
        # It listens before it has run its init file.
        return self.log().count("ready for connections") > self._starts and listens(self.port)
