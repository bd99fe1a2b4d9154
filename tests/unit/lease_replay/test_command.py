import json
import re

import pytest

from benchmarks.leases.__main__ import main
from tests.unit.lease_replay.requests import WORKLOAD


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "w.lwf").write_text(WORKLOAD)
    return path


def test_json_gives_each_run_and_the_utilisation(path, capsys):
    assert main([str(path), "--json"]) == 0

    summary = json.loads(capsys.readouterr().out)
    assert [(x["id"], x["runs"], x["preemptions"], x["state"]) for x in summary["leases"]] == [
        ("7", [[0, 593], [900, 1507]], 1, "cancelled"),
        ("8", [[600, 900]], 0, "ended"),
    ]
    assert summary["cpu_utilisation"] == pytest.approx((0.5 * 1200 + 2 * 300) / (2 * 1507))
    assert summary["memory_utilisation"] == pytest.approx((1200 + 2 * 0.5 * 300) / (2 * 1507))


def test_a_file_without_a_site_takes_hosts_from_the_command(path, capsys):
    # Lease 7 now comes at 12:00, and waits three minutes for the reservation to end.
    later = WORKLOAD.replace('arrival="00:00:00.00"', 'arrival="00:12:00"')
    path.write_text(re.sub("(?s)<site>.*</site>", "", later))

    assert main([str(path)]) == 1
    assert "has no <site>; give hosts" in capsys.readouterr().err

    assert main([str(path), "--hosts", "2:1:1000", "--backfill", "off", "--preemption", "off"]) == 0
    assert "wait: mean 0:03:00" in capsys.readouterr().out


@pytest.mark.parametrize("hosts", ["4", "0:1:1024", "4:1:1e3", "10001:1:1"])
def test_bad_hosts_are_refused(path, capsys, hosts):
    with pytest.raises(SystemExit):
        main([str(path), "--hosts", hosts])

    assert "--hosts: must be from 1:1:1" in capsys.readouterr().err
