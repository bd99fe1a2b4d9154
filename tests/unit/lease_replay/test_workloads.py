import codecs
import re

import pytest

from benchmarks.leases import workloads
from benchmarks.leases.workloads import BadWorkload, Request, Workload, read_workload
from hostler.model.allocations import Amounts
from hostler.model.leases import LeaseKind, Terms
from tests.unit.lease_replay.requests import WORKLOAD

EXPECTED = Workload(
    [Amounts(1000, 1000)] * 2,
    [
        Request(
            name="7",
            size=Amounts(500, 1000),
            terms=Terms(kind=LeaseKind.BEST_EFFORT, duration=90_000.5, preemptible=True),
            real_duration=1200,
        ),
        Request(
            name="8",
            arrival=60,
            count=2,
            size=Amounts(1000, 500),
            terms=Terms(kind=LeaseKind.RESERVATION, start=600, duration=300),
        ),
    ],
)


def _shouted(text):
    declaration, rest = text.split("\n", 1)
    return f"{declaration}\n{rest.upper()}".encode()


@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: ("\n  " + re.sub(r'(?<!version)="(.*?)"', r' = " \1 "', text)).encode(),
        _shouted,
    ],
    ids=["clean", "bom-crlf", "utf-16", "spaces", "case"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    (path := tmp_path / "w.lwf").write_bytes(saved(WORKLOAD))

    assert read_workload(path) == EXPECTED


def test_now_is_immediate(tmp_path):
    (path := tmp_path / "w.lwf").write_text(WORKLOAD.replace("<start/>", "<start><now/></start>"))

    assert read_workload(path).requests[0].terms.kind is LeaseKind.IMMEDIATE


SMALL = (
    '<node-set numnodes="1"><res type="CPU" amount="1"/><res type="Memory" amount="1"/></node-set>'
)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("(?s).*", "", "line 1: not XML: no element found"),
        ("</site>", "", "not XML: mismatched tag"),
        ('"1.0"', '"1.0"\0', "not UTF-8"),
        ("<lease-w", "<!DOCTYPE a [<!ENTITY b 'c'>]><lease-w", "line 2: a DOCTYPE is not allowed"),
        ("<description>", "<a>" * 20, "nest deeper than the limit of 16"),
        ("(?s)<lease-w.*", "<html/>", "line 2: <html> is not <lease-workload>"),
        ("(?s)<lease-request .*</lease-request>", "", "must hold 1 to 20000 requests, not 0"),
        ("<start/>", "", "line 20: <lease> has no <start>"),
        ("<start/>", "<start/><start/>", "<start> is given twice in <lease>"),
        ("<start/>", "<start/><deadline/>", "<deadline> is not supported in <lease>"),
        ("<start/>", "<start><now/><now/></start>", "must hold one <exact>, one <now>, or nothing"),
        ("<start/>", '<start time="01:00:00"/>', "the attribute 'time', which is not supported"),
        ('"00:01:00"', '"00:61:00"', "line 10: <lease-request> arrival must be [DD:]HH:MM:SS"),
        ('"00:05:00.00"', '"00:00:00"', "<duration> must be longer than 0"),
        ('"true"', '"yes"', "preemptible must be true or false, not 'yes'"),
        ('"false"', '"true"', "a reservation cannot be preemptible"),
        ('id="7"', 'id="a&#10;b"', r"visible ASCII characters, not 'a\nb'"),
        ('id="7"', 'id="7" ID="8"', "has an attribute twice"),
        ('numnodes="1"', 'numnodes="1001"', "numnodes must be a whole number from 1 to 1000"),
        ('amount="50"', 'amount="-5"', "amount must be a whole number from 1"),
        ('amount="100"', 'amount="150"', "its CPU must be a multiple of 100"),
        ('type="CPU"', 'type="Disk"', "type must be CPU or Memory, not 'Disk'"),
        ('type="CPU"', 'type="Memory"', "gives Memory a second time"),
        ('<res type="CPU" amount="50"/>', "", "must have a <res> of type CPU"),
        ('(<node-set numnodes="1">)', SMALL + r"\1", "has nodes of several sizes"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (path := tmp_path / "w.lwf").write_text(re.sub(old, new, WORKLOAD, count=1))

    with pytest.raises(BadWorkload, match=f"w.lwf.*{re.escape(message)}"):
        read_workload(path)


def test_a_file_that_is_missing_or_too_large_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "w.lwf"
    with pytest.raises(BadWorkload, match=r"cannot read .*: No such file"):
        read_workload(path)

    path.write_text(WORKLOAD)
    monkeypatch.setattr(workloads, "MAX_BYTES", 100)
    with pytest.raises(BadWorkload, match="larger than the limit"):
        read_workload(path)
