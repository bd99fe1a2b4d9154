import errno
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from compute_agent.tasks import journal as journals
from compute_agent.tasks.journal import GroupCommit, Journal
from hostler.model.errors import ConfigError, Unavailable
from hostler.model.guests import Power, ServerResult
from hostler.model.tasks import SERVER, ResultStatus
from tests.unit.compute_agent.node import command


def result(server_id, generation=1, power=Power.RUNNING, host="h"):
    return ServerResult(
        host=host, server_id=server_id, generation=generation, status=ResultStatus.DONE, power=power
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal"


def opened(path, clock=lambda: 0):
    return closing(Journal(path, ["h"], clock))


def test_a_torn_tail_costs_only_its_own_record(path):
    with opened(path) as journal:
        journal.put(result("a"))
        start = path.stat().st_size
        journal.put(result("a", 2))
    whole = path.read_bytes()
    for length in range(start, len(whole) - 1, 5):
        path.write_bytes(whole[:length] + b"\0" * (length % 2))
        with opened(path) as journal:
            journal.put(result("b"))
        with opened(path) as journal:
            assert [journal.get("h", (SERVER, name)) for name in "ab"] == [
                result("a"),
                result("b"),
            ]


def test_it_opens_on_a_full_disk_and_is_written_once_there_is_room(path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with opened(path) as journal:
        journal.put(result("a"))
    path.write_bytes(path.read_bytes() + b"torn")
    monkeypatch.setattr(journals, "_append", no_room)
    with opened(path):
        assert list(path.parent.iterdir()) == [path]
    with opened(path) as journal:
        assert journal.get("h", (SERVER, "a")) == result("a")
        with pytest.raises(OSError, match="No space"):
            journal.put(result("b"))
        monkeypatch.undo()
        journal.put(result("b"))
    with opened(path) as journal:
        assert [journal.get("h", (SERVER, name)) for name in "ab"] == [result("a"), result("b")]


def test_a_damaged_line_is_not_believed(path):
    with opened(path) as journal:
        journal.put_all([result("a", 7), result("b")])
    path.write_bytes(path.read_bytes().replace(b'"generation":7', b'"generation":9'))
    with opened(path) as journal:
        assert [journal.get("h", (SERVER, name)) for name in "ab"] == [None, result("b")]


def test_another_format_is_refused_and_left_alone(path):
    path.write_bytes(b"hostler-journal 2\n")
    with pytest.raises(ConfigError, match="not a journal that this release can read"):
        opened(path)
    assert path.read_bytes() == b"hostler-journal 2\n"


def test_churn_leaves_the_file_bounded_and_keeps_the_newest_tombstones(path, monkeypatch):
    monkeypatch.setattr(journals, "SLACK_LINES", 10)
    monkeypatch.setattr(journals, "MAX_TOMBSTONES", 5)
    with opened(path) as journal:
        journal.put(result("live"))
        for number in range(100):
            journal.put_all([result(str(number)), result(str(number), 2, None)])
            assert path.read_bytes().count(b"\n") <= 25
    with opened(path) as journal:
        assert all(journal.get("h", (SERVER, name)) for name in ("live", "95", "99"))
        assert journal.get("h", (SERVER, "0")) is None


@pytest.mark.parametrize(("age", "kept"), [(86_400, True), (86_401, False)])
def test_tombstones_and_other_agents_hosts_expire_after_a_day(path, monkeypatch, age, kept):
    monkeypatch.setattr(journals, "SLACK_LINES", 3)
    with opened(path) as journal:
        journal.put_all([result("live"), result("dead", 2, None), result("x", host="moved")])
    with opened(path, lambda: age) as journal:
        journal.put(result("new"))
        assert journal.get("h", (SERVER, "live"))
        assert (
            bool(journal.get("h", (SERVER, "dead")))
            == bool(journal.get("moved", (SERVER, "x")))
            == kept
        )


@pytest.mark.parametrize(("most", "pace"), [(100_000, 3000), (6, 1)], ids=["aged", "crowded out"])
@pytest.mark.parametrize("ahead", [False, True], ids=["clocks agree", "conductors ahead"])
def test_a_build_is_too_late_before_its_tombstone_goes(path, monkeypatch, most, pace, ahead):
    monkeypatch.setattr(journals, "SLACK_LINES", 3)
    monkeypatch.setattr(journals, "MAX_TOMBSTONES", most)
    now, builds = 0, []
    for _restart in range(4):
        with opened(path, lambda: now) as journal:  # noqa: B023
            for _ in range(15):
                for late in builds:
                    assert journal.get("h", (SERVER, late.server_id)) or journal.too_late(late)
                now += pace
                builds.append(command("build", 1, str(now), "h", sent_at=now + ahead * 2 * pace))
                assert not journal.too_late(builds[-1])
                journal.put(result(str(now), 2, None))
    assert path.read_bytes().count(b"\n") < 50


def test_a_quiet_journal_is_compacted_by_the_clock(path):
    now = 0
    with opened(path, lambda: now) as journal:
        journal.put(result("dead", 2, None))
        now = 86_401
        journal.put(result("new"))
    assert b"dead" not in path.read_bytes()


def test_a_failed_write_is_not_shown_and_spoils_no_later_one(path, monkeypatch):
    def fill_up(file, data):
        os.write(file, data[:20])
        raise OSError("No space left on device")

    with opened(path) as journal:
        records = GroupCommit(journal)
        with monkeypatch.context() as patch, pytest.raises(Unavailable, match="No space"):
            patch.setattr(journals, "_append", fill_up)
            records.put(result("a"))
        assert records.get("h", (SERVER, "a")) is None
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(records.put, map(result, "bcdefghi")))
        records.stop()
    with opened(path) as journal:
        assert [name for name in "abcdefghi" if not journal.get("h", (SERVER, name))] == ["a"]
