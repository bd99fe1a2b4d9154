"""Slow, oversized and ambiguous requests, against the real server on loopback."""

import ast
import select
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import pytest

PATIENCE = 30
SERVER = """
from hostler.runtime import green
green.patch()
import logging, time
from hostler.runtime import http, http_limits

logging.basicConfig(level=logging.WARNING)
http_limits.FIRST_SECONDS, http_limits.IDLE_SECONDS, http_limits.DISCARD_SECONDS = 1.0, 1.5, 0.2
http_limits.REPLY_BYTES_TO_EARN_A_SECOND = 2**26
http.MAX_CONNECTIONS = 4

def app(environ, start):
    if environ["PATH_INFO"] == "/large":
        start("200 OK", [])
        return [bytes(2**25)]
    if environ["PATH_INFO"].startswith("/echo"):
        start("200 OK", [("x-lower-case", "yes")])
        texts = [item for item in environ.items() if isinstance(item[1], str)]
        return [repr(sorted(item for item in texts if item[0] != "REMOTE_PORT")).encode()]
    try:
        size = len(environ["wsgi.input"].read(2**20)) if environ["PATH_INFO"] == "/read" else 0
    except (OSError, ValueError):
        start("400 Bad", [])
        return [b"unreadable"]
    start("200 OK", [])
    return [b"read %d." % size]

print(http.serve_http(app, "127.0.0.1", 0).port, flush=True)
time.sleep(300)
"""
GET = b"GET / HTTP/1.1\r\n\r\n"
POST = b"POST /read HTTP/1.1\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"

pytestmark = pytest.mark.xdist_group("http-limits")


@pytest.fixture(scope="module")
def connect():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", SERVER], text=True, **pipes) as server:
        try:
            address = "127.0.0.1", int(server.stdout.readline())
            yield lambda: socket.create_connection(address, PATIENCE)
        finally:
            server.kill()
        assert server.stderr.read() == ""


def until_closed(client):
    received = b""
    with suppress(ConnectionError):
        while more := client.recv(65536):
            received += more
    return received


REFUSED = {
    "a folded header": (b"GET / HTTP/1.1\r\nX-Folded: a\r\n b\r\n\r\n", 400),
    "long URL": (b"GET /" + b"a" * 8192 + b" HTTP/1.1\r\n\r\n", 414),
    "long header": (POST + b"A: " + b"a" * 8192 + b"\r\n\r\n", 400),
    "large headers": (POST + (b"A: " + b"a" * 8000 + b"\r\n") * 9 + b"\r\n", 400),
    "many headers": (POST + b"A: a\r\n" * 100 + b"\r\n", 431),
    "not HTTP": (b"\x16\x03\x01\xff\r\n\r\n", 400),
    "header without a colon": (POST + b"A\r\nContent-Length: 18\r\n\r\n", 400),
    "two lengths": (POST + b"Content-Length: 0\r\nContent-Length: 18\r\n\r\n", 400),
    "signed length": (POST + b"Content-Length: +0\r\n\r\n", 400),
    "endless length": (POST + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n", 400),
    "length and chunks": (POST + b"Content-Length: 0\r\n" + CHUNKED.removeprefix(POST), 400),
    "other coding": (POST + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 400),
    "bad chunk": (CHUNKED + b"x\r\n0\r\n\r\n", 400),
    "long chunk header": (CHUNKED + b"1;" + b"a" * 66_000 + b"\r\na\r\n0\r\n\r\n", 400),
    "many trailers": (CHUNKED + b"0\r\n" + b"A: a\r\n" * 11_000 + b"\r\n", 400),
}


@pytest.mark.parametrize(("sent", "status"), REFUSED.values(), ids=REFUSED)
def test_it_is_refused_and_what_follows_is_not_served(connect, sent, status):
    with connect() as client:
        client.sendall(sent + GET)
        reply = until_closed(client)
    assert (int(reply[9:12]), reply.count(b"HTTP/1.")) == (status, 1)


def test_a_connection_serves_many_requests_and_is_closed_when_idle(connect):
    chunks = (b"10\r\n" + b"a" * 16 + b"\r\n") * 20_000 + b"0\r\n\r\n"
    unread = b"POST / HTTP/1.1\r\nContent-Length: 2\r\n\r\nab"
    with connect() as client:
        client.sendall(CHUNKED + chunks + unread + GET)
        reply = until_closed(client)
    assert (reply.count(b"read 320000."), reply.count(b"read 0.")) == (1, 2)


@pytest.mark.parametrize("start", [POST + b"A: ", POST + b"Content-Length: 9999\r\n\r\n"])
def test_a_client_that_drips_is_cut_off(connect, start):
    with connect() as client:
        client.sendall(start)
        for _ in range(PATIENCE * 10):
            if select.select([client], [], [], 0.1)[0]:
                break
            client.sendall(b"a")
        else:
            pytest.fail("the server is still waiting")
        assert b"200 OK" not in until_closed(client)


def test_a_client_that_sips_its_reply_is_cut_off(connect):
    received = 0
    with connect() as client, suppress(ConnectionError):
        client.sendall(b"GET /large HTTP/1.1\r\n\r\n")
        while more := client.recv(2**16):
            received += len(more)
            time.sleep(0.02)  # never a long pause, but far too slow
    assert 0 < received < 2**25


def test_a_body_that_nobody_reads_is_not_taken_for_ever(connect):
    with connect() as client, pytest.raises(ConnectionError):
        client.sendall(b"POST / HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % 2**60)
        for _ in range(2**17):
            client.sendall(bytes(2**16))


def test_past_the_limit_the_connection_that_is_silent_longest_makes_room():
    patient = SERVER.replace("= 1.0, 1.5, 0.2", "= 300, 300, 300")
    with (
        subprocess.Popen([sys.executable, "-c", patient], stdout=subprocess.PIPE) as server,
        ExitStack() as held,
    ):
        held.callback(server.kill)
        address, clients = ("127.0.0.1", int(server.stdout.readline())), []
        for _ in range(5):
            clients.append(held.enter_context(socket.create_connection(address, PATIENCE)))
            clients[-1].sendall(GET)
            assert b"200 OK" in clients[-1].recv(1000)
        assert clients[0].recv(1) == b""
        assert not select.select(clients[1:], [], [], 0)[0]


# A header with an underscore is dropped, and sends its request to the standard parser.
@pytest.mark.parametrize(
    ("head", "expected"),
    [
        (b"GET /echo HTTP/1.1\r\nHost:a\r\n", {"HTTP_HOST": "a", "CONTENT_TYPE": "text/plain"}),
        (
            b"GET /echo/a%20%C3%A9%2f?x=%20&y=?#z HTTP/1.1\r\nX-empty:\r\nx-TOKEN:  a: b  \r\n",
            {"QUERY_STRING": "x=%20&y=?#z", "HTTP_X_EMPTY": "", "HTTP_X_TOKEN": "a: b"},
        ),
        (
            b"PUT /echo? HTTP/1.1\r\nContent-Length: 0\r\ncontent-type: application/json\r\n",
            {"CONTENT_LENGTH": "0", "CONTENT_TYPE": "application/json"},
        ),
        (b"GET /echo HTTP/1.1\r\nX-Twice: a\r\nx-twice: b\r\n", {"HTTP_X_TWICE": "a,b"}),
        (b"GET //echo HTTP/1.1\nX-Typed: a\n", {"PATH_INFO": "/echo", "HTTP_X_TYPED": "a"}),
        (b"GET /echo/\xc3\xa9 HTTP/1.1\r\nA_B: x\r\nA-B: y\r\n", {"HTTP_A_B": "y"}),
        (b"GET /echo HTTP/1.1\r\nUpgrade: h2c\r\n", {"HTTP_UPGRADE": "h2c"}),
    ],
)
def test_headers_are_read_in_any_letter_case_and_sent_capitalised(connect, head, expected):
    with connect() as client:
        client.sendall(head + b"connection: Close\r\n\r\n")
        lines = until_closed(client).split(b"\r\n")
    assert b"X-Lower-Case: yes" in lines and b"Connection: close" in lines
    assert expected.items() <= dict(ast.literal_eval(lines[-1].decode())).items()
