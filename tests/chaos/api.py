"""A client that outlasts faults, as a careful user's would: it asks until it has an answer."""

import http.client
import json
import threading
import time
import uuid
from collections import Counter
from urllib.parse import urlencode, urlsplit

from hostler.cli.client import MICROVERSION, Refused

PATIENCE = 180.0
_ANSWER_SECONDS = 40.0
_RETRY_SECONDS = 0.5
_TRY_AGAIN = (429, 503)


class Api:
    def __init__(self, url, account):
        self._address = urlsplit(url).netloc
        self._headers = {
            "Content-Type": "application/json",
            "OpenStack-API-Version": f"compute {MICROVERSION}",
        }
        self._counting = threading.Lock()
        self.retries = Counter()
        domain = {"domain": {"name": "Default"}}
        user = {"name": account.user, "password": account.password} | domain
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": account.project} | domain},
        }
        headers, body = self._until_answered("POST", "/identity/v3/auth/tokens", {"auth": auth}, {})
        self._headers["X-Auth-Token"] = headers["X-Subject-Token"]
        (compute,) = (each for each in body["token"]["catalog"] if each["type"] == "compute")
        self._prefix = urlsplit(compute["endpoints"][0]["url"]).path.rstrip("/")

    def compute(self, method, path, body=None, **query):
        """Raises `Refused` for any error but those that say to try again."""
        is_create = method == "POST" and path in ("/servers", "/leases")
        headers = {"Idempotency-Key": uuid.uuid4().hex} if is_create else {}
        target = self._prefix + path + (f"?{urlencode(query)}" if query else "")
        return self._until_answered(method, target, body, headers)[1]

    def network(self, method, path, body=None, **query):
        return self._until_answered(method, f"/network/v2.0{path}?{urlencode(query)}", body, {})[1]

    def _until_answered(self, method, target, body, headers):
        deadline = time.monotonic() + PATIENCE
        while True:
            connection = http.client.HTTPConnection(self._address, timeout=_ANSWER_SECONDS)
            try:
                payload = None if body is None else json.dumps(body).encode()
                connection.request(method, target, payload, self._headers | headers)
                response = connection.getresponse()
                status, content = response.status, response.read()
            except (OSError, http.client.HTTPException):
                status = "no answer"
            else:
                if status < 300:
                    return response.headers, json.loads(content or "null")
                if status not in _TRY_AGAIN:
                    raise Refused(status, f"{method} {target} got {status}: {content.decode()}")
            finally:
                connection.close()
            if time.monotonic() > deadline:
                raise AssertionError(f"{method} {target} still got {status} after {PATIENCE:g} s")
            with self._counting:
                self.retries[status] += 1
            time.sleep(_RETRY_SECONDS)
