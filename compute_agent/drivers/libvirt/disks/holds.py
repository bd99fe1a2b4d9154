"""Which hosts need which of a guest's sets of disks.

On shared storage a host cannot tell from its own domains whether a set is in use. So each host
names the sets that it needs, in a file that only it writes, and a set goes when nobody names it.
"""

from contextlib import suppress
from pathlib import Path

import msgspec

from compute_agent.drivers import DriverError
from compute_agent.drivers.libvirt.disks import files
from hostler.runtime.files import sync, write_private

PREFIX = "held-by-"
_ROLLBACK = "rollback.json"


class Hold(msgspec.Struct, frozen=True):
    uses: str | None = None  # the set in the host's domain
    keeps: tuple[str, ...] = ()  # those that are being made, are coming, or await a revert
    generation: int = 0  # at which the host last took the guest


class Rollback(msgspec.Struct, frozen=True):
    """What a rebuild replaces, kept beside its new disks for an agent that takes it up again."""

    definition: str | None  # of the domain, if there was one
    hold: Hold

    def save(self, folder: Path) -> None:
        write_private(folder / _ROLLBACK, msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Path) -> "Rollback | None":
        with suppress(FileNotFoundError):
            return msgspec.json.decode((folder / _ROLLBACK).read_bytes(), type=cls)
        return None

    @staticmethod
    def forget(folder: Path) -> None:
        """Call it before the old disks are removed."""
        (folder / _ROLLBACK).unlink(missing_ok=True)
        sync(folder)


class Holds:
    """Of one guest, as one host acts on them."""

    def __init__(self, home: Path, host: str) -> None:
        self._home, self._host = home, host

    def of(self, host: str) -> Hold:
        return self._all().get(host, Hold())

    def add(self, name: str) -> None:
        """Call it before the set is made, or another host may sweep it away."""
        own = self.of(self._host)
        if name not in (own.uses, *own.keeps):
            self._write(Hold(own.uses, (*own.keeps, name), own.generation))

    def set(self, hold: Hold) -> None:
        self._write(hold)
        self._sweep()

    def switch(self, name: str, generation: int) -> None:
        """Use another set, and keep all that it held. Nothing is removed."""
        own = self.of(self._host)
        others = tuple(each for each in (own.uses, *own.keeps) if each and each != name)
        self._write(Hold(name, others, generation))

    def switch_back(self, name: str, former: Hold) -> None:
        """Remove this set alone, and hold the others as before."""
        self._write(
            Hold(former.uses, tuple(k for k in former.keeps if k != name), former.generation)
        )
        files.remove(self._home / name)

    def release(self) -> None:
        self._path(self._host).unlink(missing_ok=True)
        self._sweep()

    def release_if_held(self) -> None:
        """Sets that this host never held are not its to judge, even if nobody names them."""
        with suppress(FileNotFoundError):
            self._path(self._host).replace(self._draft)  # so that a repeat after a crash goes on
        if self._draft.exists():
            self._sweep()

    def release_with_predecessors(self) -> None:
        """A host that the guest has left may never return. One that took it later keeps it."""
        generation = self.of(self._host).generation
        for host, hold in self._all().items():
            if hold.uses and hold.generation < generation:
                self._path(host).unlink(missing_ok=True)
        self.release()

    def _sweep(self) -> None:
        # Listed before the holds are read, so a set that is new is either unlisted or held.
        found = [path for path in self._entries() if path.is_dir()]
        holds = self._all().values()
        needed = {name for hold in holds for name in (hold.uses, *hold.keeps)}
        for folder in found:
            if folder.stem not in needed:  # a draft is held by the name that it will have
                files.remove(folder)
        self._draft.unlink(missing_ok=True)
        with suppress(OSError):  # it is not empty
            self._home.rmdir()

    def _all(self) -> dict[str, Hold]:
        holds = {}
        for path in self._entries():
            if path.name.startswith(PREFIX):
                try:
                    hold = msgspec.json.decode(path.read_bytes(), type=Hold)
                except FileNotFoundError:
                    continue
                except (msgspec.DecodeError, UnicodeDecodeError) as error:
                    raise DriverError(f"{path} is damaged: {error}") from None
                holds[path.name.removeprefix(PREFIX)] = hold
        return holds

    def _entries(self) -> list[Path]:
        """Not a glob, to which a folder that cannot be read is empty."""
        try:
            return list(self._home.iterdir())
        except FileNotFoundError:
            return []

    def _write(self, hold: Hold) -> None:
        files.make(self._home)
        write_private(self._path(self._host), msgspec.json.encode(hold), self._draft)

    def _path(self, host: str) -> Path:
        return self._home / f"{PREFIX}{host}"

    @property
    def _draft(self) -> Path:
        return self._home / f".{PREFIX}{self._host}"
