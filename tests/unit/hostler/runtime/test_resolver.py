"""A name that is slow to look up holds up nothing else in the process."""

import subprocess
import sys

from tests.support import services

# The system's resolver, but for these names: it blocks as C would, and then answers with loopback.
SLOW_DNS = """
import _socket, _thread
real, asked, answer = _socket.getaddrinfo, [], _thread.allocate_lock()
answer.acquire()
loop_thread, get_ident = _thread.get_ident(), _thread.get_ident

def getaddrinfo(host, port, family=0, kind=0, proto=0, flags=0):
    if str(host).endswith((".test", "localhost")) and not flags & _socket.AI_NUMERICHOST:
        if get_ident() == loop_thread:
            print("the event loop waited for", host, flush=True)
            os._exit(1)
        asked.append(host)
        with answer:
            if host == "unknown.test":
                raise _socket.gaierror(_socket.EAI_NONAME, "Name or service not known")
            host = "127.0.0.1"
    return real(host, port, family, kind, proto, flags)

import os
_socket.getaddrinfo = getaddrinfo
from hostler.runtime import green
green.patch()
import socket, sys, threading
from concurrent.futures import ThreadPoolExecutor
from tests.support.waiting import until
"""


def run(script, *arguments):
    command = [sys.executable, "-c", SLOW_DNS + script + "\nos._exit(0)", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_only_the_cells_whose_names_are_slow_wait():
    script = """
from urllib.parse import urlsplit
from hostler.conf import defaults
from hostler.model.errors import Unavailable
from hostler.rpc import oslo_bus
from hostler.rpc.bus import Address

WORK = Address("work", "1.0")

def listening(url):
    bus = oslo_bus.connect(defaults(), url, critical=False)
    bus.listen(WORK, {"echo": lambda arguments: arguments})
    return bus

def answers(bus):
    try:
        return bus.call(WORK, "echo", {"n": 1}, 5) == {"n": 1}
    except Unavailable:
        return False

urls = sys.argv[1:]
slow = [listening(url.replace(urlsplit(url).hostname, f"{url[:5]}.test")) for url in urls]
until(lambda: len(asked) == 2, "both lookups")
near = listening(urls[0] + "2")
until(lambda: answers(near), "the other cell")
answer.release()
until(lambda: all(map(answers, slow)), "the slow cells")
"""
    with services.redis_url() as redis, services.rabbitmq_url() as rabbit:
        run(script, redis, rabbit)


def test_no_client_blocks_and_slow_names_leave_the_native_pool_free():
    script = """
import psycopg, pymysql, requests

with socket.socket() as closed, ThreadPoolExecutor(100) as pool:
    closed.bind(("127.0.0.1", 0))
    port = closed.getsockname()[1]
    http = requests.Session()
    http.trust_env = False
    refused = [
        pool.submit(psycopg.connect, host="postgresql.test", port=port),
        pool.submit(pymysql.connect, host="mariadb.test", port=port),
        pool.submit(http.get, f"http://keystone.test:{port}"),
        pool.submit(socket.socket().connect, ("localhost", port)),
    ]
    found = [pool.submit(socket.getaddrinfo, f"{n % 30}.test", 1) for n in range(60)]
    unknown = pool.submit(socket.getaddrinfo, "unknown.test", 1)
    until(lambda: len(asked) >= 35, lambda: asked)
    assert green.blocking(sum, [1, 2]) == 3
    assert len(asked) == len(set(asked)) == 35
    answer.release()
    assert {each.result()[0][4] for each in found} == {("127.0.0.1", 1)}
    assert isinstance(unknown.exception(), socket.gaierror)
    assert all("refused" in str(each.exception()).lower() for each in refused)
"""
    run(script)
