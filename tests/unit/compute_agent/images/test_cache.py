import errno
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from compute_agent.images.cache import ImageCache
from compute_agent.images.download import ImageError
from hostler.conf import defaults
from hostler.model.errors import ConfigError
from tests.support.samples.disks import MB, qcow2, raw
from tests.support.waiting import until
from tests.unit.compute_agent.images.mirror import Mirror


@pytest.fixture
def mirror():
    with Mirror() as server:
        yield server
        server.open.set()
        server.shutdown()


def cache_in(folder, **options):
    return ImageCache(defaults(DEFAULT={"state_path": str(folder)}, images=options))


def cached(folder):
    return sorted(file.read_bytes()[:1] for file in (folder / "image-cache").iterdir())


def test_many_builds_share_one_fetch_and_one_file(mirror, tmp_path):
    cache, source = cache_in(tmp_path, cache_size_mb=0), mirror.offer("a", raw())
    bases = [tmp_path / f"base-{n}" for n in range(5)]
    mirror.open.clear()
    with ThreadPoolExecutor(5) as pool:
        builds = [pool.submit(cache.link, source, base) for base in bases]
        until(lambda: sum(map(len, cache._users.values())) == 5 and mirror.requests, "all to wait")
        mirror.open.set()
        for build in builds:
            build.result()
    assert len(mirror.requests) == 1 and len({base.stat().st_ino for base in bases}) == 1
    assert bases[0].read_bytes() == raw() and cached(tmp_path) == []


def test_a_repeat_after_a_crash_finishes_the_work(mirror, tmp_path):
    source, base = mirror.offer("a", b"a"), tmp_path / "base"
    cache_in(tmp_path).link(source, base)
    for folder, name in ((tmp_path, "base"), (tmp_path / "image-cache", "0" * 128 + ".raw")):
        (folder / f"{name}.part").write_bytes(b"half")
    cache_in(tmp_path).link(source, base)
    assert base.read_bytes() == b"a" and len(mirror.requests) == 1
    assert not list(tmp_path.rglob("*.part"))


def test_the_oldest_unused_image_makes_room(mirror, tmp_path):
    cache = cache_in(tmp_path, cache_size_mb=3)
    sources = {name: mirror.offer(name, raw(MB, name.encode())) for name in "abcde"}
    cache.link(sources["a"], tmp_path / "running")
    for name in "bcbd":
        cache.link(sources[name], tmp_path / "brief")
        (tmp_path / "brief").unlink()
    assert cached(tmp_path) == [b"a", b"b", b"d"]
    cache_in(tmp_path, cache_size_mb=0)
    assert cached(tmp_path) == [] and (tmp_path / "running").read_bytes() == raw(MB, b"a")


def test_it_is_copied_where_it_cannot_be_linked(mirror, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EXDEV, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    data = raw(MB) + bytes(MB)
    cache_in(tmp_path).link(mirror.offer("a", data), tmp_path / "base")
    assert (tmp_path / "base").read_bytes() == data


@pytest.mark.parametrize(
    ("data", "told", "why"),
    [
        (raw(), {"sha512": "0" * 128}, "SHA-512 differs"),
        (raw(), {"sha512": "../x"}, "malformed"),
        (raw(), {"size": 1000}, "longer than 1000"),
        (raw(), {"size": 2000}, "has 1024 bytes"),
        (raw(), {"ticket": "stale-ticket"}, "ticket was refused"),
        (qcow2(), {}, "its data is qcow2"),
        (qcow2(backing=b"other"), {"disk_format": "qcow2"}, "backing file"),
    ],
    ids=["sum", "bad-sum", "long", "short", "ticket", "format", "backing"],
)
def test_a_wrong_image_changes_nothing(mirror, tmp_path, data, told, why):
    source, base = replace(mirror.offer("a", data), **told), tmp_path / "base"
    base.write_bytes(b"as it was")
    with pytest.raises(ImageError, match=why) as failure:
        cache_in(tmp_path).link(source, base)
    assert source.ticket not in str(failure.value)
    assert base.read_bytes() == b"as it was" and cached(tmp_path) == []


def test_a_broken_download_goes_on_from_where_it_stopped(mirror, tmp_path):
    data, mirror.mishaps = os.urandom(2 * MB), ["cut", 503]
    cache_in(tmp_path).link(mirror.offer("a", data), tmp_path / "base")
    assert (tmp_path / "base").read_bytes() == data
    assert [asked for _, asked in mirror.requests] == [None, f"bytes={MB}-", f"bytes={MB}-"]


@pytest.mark.parametrize(
    ("status", "seconds", "why"), [(503, 0.2, "nothing came for 0.2"), (302, 60, "status 302")]
)
def test_a_failure_is_not_remembered(mirror, tmp_path, status, seconds, why):
    cache, source = cache_in(tmp_path, fetch_timeout=seconds), mirror.offer("a", b"a")
    mirror.mishaps = [status] * 99
    with pytest.raises(ImageError, match=why):
        cache.link(source, tmp_path / "base")
    mirror.mishaps, cache._downloader._patience = [], 60
    cache.link(source, tmp_path / "base")
    assert cached(tmp_path) == [b"a"]


def test_tls_is_verified(mirror, tmp_path):
    mirror.use_tls(tmp_path / "ca.pem")
    source = mirror.offer("a", b"a")
    with pytest.raises(ImageError, match="ca_file"):
        cache_in(tmp_path).link(source, tmp_path / "base")
    assert not mirror.requests
    cache_in(tmp_path, ca_file=str(tmp_path / "ca.pem")).link(source, tmp_path / "base")
    assert (tmp_path / "base").read_bytes() == b"a"


def test_a_bad_ca_file_is_named_at_the_start(tmp_path):
    (tmp_path / "text").write_text("no certificate")
    for name in ("text", "missing"):
        with pytest.raises(ConfigError, match="ca_file"):
            cache_in(tmp_path, ca_file=str(tmp_path / name))


def test_a_fetch_tells_of_its_progress_and_goes_on_with_a_renewed_ticket(mirror, tmp_path):
    cache, source, told = cache_in(tmp_path), mirror.offer("a", b"a" * 3 * MB), []
    expired = replace(source, ticket="expired")
    cache.renew_ticket(replace(source, ticket="refused too"))
    with pytest.raises(ImageError, match="its ticket was refused"):
        cache.link(expired, tmp_path / "base")
    cache.renew_ticket(source)
    cache.link(expired, tmp_path / "base", lambda: told.append(True))
    assert len(told) == 3
    assert (tmp_path / "base").stat().st_mode & 0o777 == 0o400
