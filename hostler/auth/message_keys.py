"""The keys that seal RPC messages.

Controllers hold root keys, in a folder that is laid out like that of the token keys. An agent has
only a file of keys derived from them for its own name.
"""

import contextlib
import hmac
import stat
from collections.abc import Iterable, Mapping
from functools import lru_cache, partial
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from hostler.auth.keys import Reloaded, ensure_keys, load_keys, updating, write_secret
from hostler.model.errors import ConfigError
from hostler.runtime.files import decode_text, explained

# The name under which conductors and schedulers send. No agent can have it.
CONTROLLER = ""

_AGENTS_FILE = "agents.json"
_KEY_OPTION = "[compute] key_file"


class _Agents(Struct, frozen=True, forbid_unknown_fields=True):
    """Lists only exceptions, so that a plain host joins with no change to the controllers."""

    revocations: dict[str, int] = {}  # how often each agent's key has been revoked
    hosts: dict[str, str] = {}  # the agent of each host that is not named as its agent is


class _KeyFile(Struct, frozen=True):
    agent: str
    keys: Annotated[list[Annotated[bytes, Meta(min_length=32, max_length=32)]], Meta(min_length=1)]


class _Repository(NamedTuple):
    roots: tuple[bytes, ...]
    agents: _Agents


def folder_in(key_repository: str | Path) -> Path:
    """Inside the token keys' folder, so that one copy and one backup serve both."""
    return Path(key_repository, "messages")


class ControllerKeys:
    """Follows changes to the folder."""

    name = CONTROLLER

    def __init__(self, key_repository: str | Path) -> None:
        self._repository = Reloaded(partial(_load, folder_in(key_repository)))

    def shared_with(self, peer: str) -> tuple[bytes, ...]:
        """The first seals, and all open."""
        roots, agents = self._repository.current()
        return _derive(roots, peer, agents.revocations.get(peer, 0))

    def agent_of(self, host: str) -> str:
        return self._repository.current().agents.hosts.get(host, host)


class AgentKeys:
    """Follows changes to the file."""

    def __init__(self, key_file: str | Path, agent: str) -> None:
        self.name = agent
        self._keys = Reloaded(partial(_read_key_file, Path(key_file), agent))

    def shared_with(self, peer: str) -> tuple[bytes, ...]:
        return self._keys.current() if peer == CONTROLLER else ()

    def agent_of(self, host: str) -> str:
        return CONTROLLER


def ensure_root_keys(key_repository: str | Path) -> bool:
    """Returns whether it made them."""
    folder = folder_in(key_repository)
    missing = not folder.exists()
    ensure_keys(key_repository)
    ensure_keys(folder)
    return missing


def key_file_for(key_repository: str | Path, agent: str) -> str:
    """It has a key for every root, the staged one too, and so outlasts one rotation."""
    assert agent != CONTROLLER
    keys = ControllerKeys(key_repository).shared_with(agent)
    return msgspec.json.encode(_KeyFile(agent, list(keys))).decode()


def assign_hosts(key_repository: str | Path, served: Mapping[str, Iterable[str]]) -> None:
    """Give each agent these hosts in place of its former ones. A host has one agent."""
    folder = folder_in(key_repository)
    with updating(folder):
        agents = _read_agents(folder)
        hosts = {host: agent for host, agent in agents.hosts.items() if agent not in served}
        hosts |= {host: agent for agent, names in served.items() for host in names}
        hosts = {host: agent for host, agent in hosts.items() if host != agent}
        _write_agents(folder, _Agents(agents.revocations, hosts))


def revoke(key_repository: str | Path, agent: str) -> None:
    """Every key file that was made for this agent stops working."""
    folder = folder_in(key_repository)
    _load(folder)
    with updating(folder):
        agents = _read_agents(folder)
        counts = agents.revocations | {agent: agents.revocations.get(agent, 0) + 1}
        _write_agents(folder, _Agents(counts, agents.hosts))


@lru_cache(maxsize=1024)
def _derive(roots: tuple[bytes, ...], peer: str, revocations: int) -> tuple[bytes, ...]:
    label = msgspec.json.encode(("hostler messages", peer, revocations))
    return tuple(hmac.digest(root, label, "sha256") for root in roots)


def _load(folder: Path) -> _Repository:
    try:
        folder.stat()
    except FileNotFoundError:
        raise ConfigError(
            f"[identity] key_repository: there are no message keys in {folder}. Copy that folder "
            "from another controller, or on the first one run `hostler keys init`"
        ) from None
    except OSError:
        pass  # load_keys explains it
    return _Repository(tuple(load_keys(folder)), _read_agents(folder))


def _read_agents(folder: Path) -> _Agents:
    path = folder / _AGENTS_FILE
    try:
        with explained(f"cannot read {path}"), contextlib.suppress(FileNotFoundError):
            return _parse_agents(path.read_bytes())
    except (msgspec.DecodeError, ValueError) as error:
        raise ConfigError(f"{path} is damaged: {error}") from None
    return _Agents()


@lru_cache(maxsize=1)  # it is read every second, and may list thousands of simulated hosts
def _parse_agents(data: bytes) -> _Agents:
    return msgspec.json.decode(decode_text(data, ValueError), type=_Agents)


def _write_agents(folder: Path, agents: _Agents) -> None:
    write_secret(folder / _AGENTS_FILE, msgspec.json.format(msgspec.json.encode(agents)).decode())


def _read_key_file(path: Path, agent: str) -> tuple[bytes, ...]:
    make = f"Save the output of `hostler keys issue {agent}`, run on a controller, in that file"
    try:
        if path.stat().st_mode & (stat.S_IROTH | stat.S_IWOTH):
            raise ConfigError(f"{_KEY_OPTION}: {path} is open to all users; run chmod o= on it")
        stored = msgspec.json.decode(decode_text(path.read_bytes(), ValueError), type=_KeyFile)
    except OSError as error:
        raise ConfigError(
            f"{_KEY_OPTION}: cannot read {path}: {error.strerror}. {make}, and let the agent's "
            "user read it"
        ) from None
    except (msgspec.DecodeError, ValueError):
        raise ConfigError(f"{_KEY_OPTION}: {path} holds no key. {make}") from None
    if stored.agent != agent:
        raise ConfigError(
            f"{_KEY_OPTION}: {path} is the key of {stored.agent!r}, and [DEFAULT] host is "
            f"{agent!r}. {make}"
        )
    return tuple(stored.keys)
