"""A loopback server of image files, which can be made to misbehave."""

import datetime
import hashlib
import ipaddress
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hostler.model.guest_specs import TICKET_HEADER, ImageSource


class Mirror(ThreadingHTTPServer):
    """Each of `mishaps` spoils one answer: a status to give, or "cut" to stop half way."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.mishaps, self.requests, self.scheme = {}, [], [], "http"
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def offer(self, name, data, disk_format="raw"):
        self.files[f"/{name}"] = data
        return ImageSource(
            id=name,
            disk_format=disk_format,
            size=len(data),
            sha512=hashlib.sha512(data).hexdigest(),
            url=f"{self.scheme}://127.0.0.1:{self.server_port}/{name}",
            ticket="the-ticket",
        )

    def use_tls(self, pem_file):
        pem_file.write_bytes(_self_signed())
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(pem_file)
        self.scheme = "https"

    def get_request(self):
        connection, address = super().get_request()
        if self.scheme == "https":
            connection = self._context.wrap_socket(connection, server_side=True)
        return connection, address


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        mirror, asked = self.server, self.headers["Range"]
        mirror.requests.append((self.path[1:], asked))
        mirror.open.wait()
        mishap = mirror.mishaps.pop(0) if mirror.mishaps else None
        if self.headers[TICKET_HEADER] != "the-ticket":
            mishap = 401
        data = mirror.files[self.path][int(asked[6:-1]) if asked else 0 :]
        self.send_response(mishap if isinstance(mishap, int) else 206 if asked else 200)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Location", self.path)
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if mishap == "cut" else data)

    def log_message(self, *_):
        pass


def _self_signed():
    key, now = Ed25519PrivateKey.generate(), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=mirror"), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, None)
    )
    pem = serialization.Encoding.PEM
    return certificate.public_bytes(pem) + key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
