"""TLS to database servers of the tests' own."""

from contextlib import closing
from urllib.parse import urlencode

import pytest

from hostler.ledger.engine import open_database
from hostler.model.errors import ConfigError, Unavailable
from tests.support import services
from tests.support.private_servers import PrivateMariaDB, PrivatePostgreSQL
from tests.support.samples.certificates import Authority
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("ledger-tls")

PARAMETERS = {
    "postgresql": ("sslrootcert", "sslcert", "sslkey"),
    "mysql": ("ssl_ca", "ssl_cert", "ssl_key"),
}
TLS_VERSION = {
    "postgresql": "SELECT 1, version FROM pg_stat_ssl WHERE pid = pg_backend_pid()",
    "mysql": "SHOW SESSION STATUS LIKE 'Ssl_version'",
}


@pytest.fixture(scope="module", params=[PrivatePostgreSQL, PrivateMariaDB])
def server(request, tmp_path_factory):
    with request.param(Authority(tmp_path_factory.mktemp("tls"))) as started:
        yield started


def with_files(url, *files):
    names = PARAMETERS[url.partition(":")[0].partition("+")[0]]
    return f"{url}?{urlencode(dict(zip(names, files, strict=False)))}"


def good_url(server):
    return with_files(server.url, server.authority.file, *server.authority.issue("hostler"))


def ask(url, statement="SELECT 1"):
    with closing(open_database(url)) as database, database.connect() as connection:
        return connection.exec_driver_sql(statement).one()[-1]


def test_a_connection_is_encrypted(server):
    version = ask(good_url(server), TLS_VERSION[server.url.partition(":")[0]])
    assert version in ("TLSv1.2", "TLSv1.3")


def test_a_server_of_another_name_is_refused(server):
    with pytest.raises(
        Unavailable, match=r"(for another name|does not match host name).*localhost"
    ):
        ask(good_url(server).replace("127.0.0.1", "localhost"))


def test_a_server_of_another_authority_is_refused(server, tmp_path):
    url = with_files(server.url, Authority(tmp_path).file, *server.authority.issue("hostler"))
    with pytest.raises(Unavailable, match=r"not from a trusted authority.*(ssl_ca|sslrootcert)"):
        ask(url)


def test_the_server_refuses_a_client_with_no_certificate(server):
    with pytest.raises(Unavailable, match=r"valid client certificate|Access denied"):
        ask(with_files(server.url, server.authority.file))


def test_what_was_committed_is_there_after_a_crash(server):
    def kept():
        try:
            with database.connect() as connection:
                return connection.exec_driver_sql("SELECT n FROM kept").scalar_one()
        except Unavailable:
            return None

    with closing(open_database(good_url(server))) as database:
        with database.connect() as connection:
            connection.exec_driver_sql("CREATE TABLE kept AS SELECT 7 AS n")
        server.stop()
        assert kept() is None
        server.start()
        assert until(kept, "the database") == 7


@pytest.mark.parametrize("open_", [services.postgresql_database, services.mariadb_database])
def test_a_server_that_cannot_prove_itself_is_never_used_in_the_clear(open_, tmp_path):
    with open_() as url, pytest.raises(Unavailable, match=r"SSL|trusted authority"):
        ask(with_files(url, Authority(tmp_path).file))


@pytest.mark.parametrize(
    ("scheme", "query", "problem"),
    [
        ("postgresql", "sslrootcert=/no/ca.pem", "sslrootcert: cannot read /no/ca.pem"),
        ("postgresql", "sslrootcert=/ca.pem&sslmode=prefer", "allows a connection without TLS"),
        ("postgresql", "sslmode=yes", "sslmode must be one of"),
        ("postgresql", "sslrootcrt=/ca.pem", "did you mean sslrootcert"),
        ("mysql", "ssl_ca=/no/ca.pem", "ssl_ca: cannot read /no/ca.pem"),
        ("mysql", "ssl_ca=/a&ssl_ca=/b", "given twice"),
        ("mysql", "ssl=false", "must be true"),
        ("mysql", "sslmode=require", "sslmode is not supported"),
        ("mysql", "tls=true", "no such parameter as tls"),
    ],
)
def test_a_wrong_parameter_is_refused_before_any_connection(scheme, query, problem):
    with pytest.raises(ConfigError, match=problem):
        open_database(f"{scheme}://hostler@127.0.0.1/hostler?{query}")
