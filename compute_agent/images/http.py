"""Requests to the conductors' image store, and trying them again."""

import ssl
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import requests

from hostler.model.errors import ConfigError

WORTH_ANOTHER_TRY = (502, 503, 504)
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


class Interrupted(Exception):
    """Another try may work."""


class Untrusted(Exception):
    """The conductor's certificate was refused."""


class Retries:
    """Pauses that grow, until nothing has advanced for so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._pause = seconds, _FIRST_PAUSE_SECONDS
        self._start_afresh()

    def pause(self, advanced: bool) -> bool:
        """False, at once, if it is time to give up."""
        if advanced:
            self._start_afresh()
        if time.monotonic() + self._pause >= self._deadline:
            return False
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)
        return True

    def _start_afresh(self) -> None:
        self._deadline, self._pause = time.monotonic() + self._seconds, _FIRST_PAUSE_SECONDS


def check_authorities(ca_file: str | None) -> None:
    if ca_file:
        try:
            ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            message = f"[images] ca_file: cannot read certificates from {ca_file}"
            raise ConfigError(f"{message}: {error.strerror}") from None


@contextmanager
def request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    ca_file: str | None,
    timeout: float,
    body: Iterable[bytes] | None = None,
) -> Iterator[requests.Response]:
    """The reply is read as it is taken. Raises `Interrupted` or `Untrusted`."""
    try:
        with requests.Session() as session:
            session.trust_env = False  # no proxy and no redirect is given the ticket
            with session.request(
                method,
                url,
                headers=headers,
                data=body,
                stream=True,
                allow_redirects=False,
                timeout=timeout,
                verify=ca_file or _system_authorities(),
            ) as response:
                yield response
    except requests.RequestException as error:
        if "CERTIFICATE_VERIFY_FAILED" in str(error):
            why = f"its certificate is not trusted; see [images] ca_file ({error})"
            raise Untrusted(why) from None
        raise Interrupted(error) from None


def _system_authorities() -> str | bool:
    """Left alone, requests would trust a bundle of its own and not the machine's."""
    paths = ssl.get_default_verify_paths()
    return paths.cafile or paths.capath or True
