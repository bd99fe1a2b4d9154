"""As much of Keystone as keystonemiddleware uses, on loopback."""

import json
import secrets
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SERVICE_PASSWORD = "service-s3cret"
_DOMAIN = {"id": "default", "name": "Default"}


class FakeKeystone:
    """It speaks HTTPS. To revoke a token, take it out of `tokens`."""

    def __init__(self, authority):
        self.authority = authority
        self.tokens = {}
        self.failing = False

    def __enter__(self):
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.keystone = self
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*self.authority.issue("127.0.0.1"))
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"https://127.0.0.1:{self._server.server_port}/v3"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def options(self):
        """[keystone_authtoken] for a conductor."""
        return {
            "auth_url": self.url,
            "cafile": str(self.authority.file),
            "username": "hostler",
            "password": SERVICE_PASSWORD,
            "user_domain_name": "Default",
            "project_name": "service",
            "project_domain_name": "Default",
        }

    def issue(self, user, project, *roles, **fields):
        endpoints = [{"interface": "internal", "url": self.url, "region": "RegionOne"}]
        body = {
            "methods": ["password"],
            "expires_at": "2999-01-01T00:00:00.000000Z",
            "user": {"id": user, "name": user, "domain": _DOMAIN},
            "roles": [{"id": role, "name": role} for role in roles],
            "catalog": [
                {"id": "identity", "type": "identity", "endpoints": endpoints},
                *(
                    {"id": kind, "type": kind, "endpoints": []}
                    for kind in ("compute", "image", "network")
                ),
            ],
        }
        if project:
            body["project"] = {"id": project, "name": project, "domain": _DOMAIN}
        token = secrets.token_urlsafe()
        self.tokens[token] = body | fields
        return token


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        keystone = self.server.keystone
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if asked["auth"]["identity"]["password"]["user"]["password"] != SERVICE_PASSWORD:
            return self._refuse(401)
        return self._show(201, keystone.issue("hostler", "service", "service"))

    def do_GET(self):
        keystone = self.server.keystone
        if not self.path.startswith("/v3/auth/tokens"):
            links = [{"rel": "self", "href": keystone.url}]
            return self._send(200, {"version": {"id": "v3.14", "status": "stable", "links": links}})
        if keystone.failing:
            return self._refuse(500)
        if self.headers["X-Auth-Token"] not in keystone.tokens:
            return self._refuse(401)
        token = self.headers["X-Subject-Token"]
        return self._show(200, token) if token in keystone.tokens else self._refuse(404)

    def log_message(self, *_):
        pass

    def _show(self, status, token):
        self._send(status, {"token": self.server.keystone.tokens[token]}, token)

    def _refuse(self, status):
        self._send(status, {"error": {"code": status, "message": "Refused."}})

    def _send(self, status, body, token=None):
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        if token:
            self.send_header("X-Subject-Token", token)
        self.end_headers()
        self.wfile.write(data)
