"""An agent's upload over real HTTP, against a conductor's stand-in that can misbehave."""

import hashlib
import io
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from compute_agent.drivers import DriverError
from compute_agent.images.upload import ImageUpload, Uploader, UploadRefused
from hostler.model.guest_specs import TICKET_HEADER, ImageTarget

DISK = bytes(range(256)) * 12_000


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.tickets.append(self.headers[TICKET_HEADER])
        if status := self.server.refusals and self.server.refusals.pop(0):
            self._answer(status, {"message": "It is full."})
        else:
            self._answer(200, {"whole": bool(self.server.stored)})

    def do_PUT(self):
        """Each of `mishaps` spoils one: it is "cut" half way, or its answer is "lost"."""
        mishap = self.server.mishaps.pop(0) if self.server.mishaps else None
        length = int(self.headers["Content-Length"])
        data = self.rfile.read(length // 2 if mishap == "cut" else length)
        if len(data) == length:
            assert hashlib.sha512(data).hexdigest() in self.path
            self.server.stored.append(data)
            if mishap is None:
                self._answer(200, {"whole": True})

    def _answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def store():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.stored, server.mishaps, server.refusals, server.tickets = [], [], [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def upload_to(store, timeout=30, aborted=lambda: False):
    target = ImageTarget(id="a", url=f"http://127.0.0.1:{store.server_port}/a", ticket="first")
    return ImageUpload(Uploader(None, timeout), target, aborted)


@pytest.mark.parametrize("mishaps", [[], ["cut", "cut"], ["lost"]])
def test_the_data_arrives_once_whatever_breaks(store, mishaps):
    store.mishaps, store.refusals = mishaps, [503]
    upload = upload_to(store)
    upload.send(io.BytesIO(DISK), "raw")
    assert (store.stored, upload.take_progress(), upload.take_progress()) == ([DISK], True, False)


def test_an_expired_ticket_is_replaced_by_the_commands_next(store):
    def renew():
        if store.tickets:
            upload.target = replace(upload.target, ticket="second")

    store.refusals, upload = [401], upload_to(store, aborted=renew)
    upload.send(io.BytesIO(DISK), "raw")
    assert store.tickets == ["first", "second"]


@pytest.mark.parametrize(
    ("status", "kind", "said"),
    [
        (413, UploadRefused, "^It is full.$"),
        (410, UploadRefused, "was deleted"),
        (404, DriverError, "127.0.0.1.*HTTP status 404"),
    ],
)
def test_a_refusal_is_final_and_only_admins_are_told_the_url(store, status, kind, said):
    store.refusals = [status]
    with pytest.raises(DriverError, match=said) as caught:
        upload_to(store).send(io.BytesIO(DISK), "raw")
    assert (type(caught.value), store.tickets) == (kind, ["first"])


def test_an_upload_that_always_breaks_is_given_up(store):
    store.mishaps = ["cut"] * 1000
    with pytest.raises(DriverError, match=r"no further for 0\.5 seconds"):
        upload_to(store, timeout=0.5).send(io.BytesIO(DISK), "raw")


def test_an_abort_stops_it_part_of_the_way(store):
    with pytest.raises(UploadRefused):
        upload_to(store, aborted=lambda: bool(store.tickets)).send(io.BytesIO(DISK), "raw")
    assert store.stored == []
