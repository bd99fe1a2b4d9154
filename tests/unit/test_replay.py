"""Reading a trace of arrivals, and replaying it."""

import gzip

import pytest

from benchmarks import packing, traces
from benchmarks.figures import CannotMeasure, Plan
from benchmarks.replay import WEIGHTS, FirstRefusal, Outcome, Size, main, replay
from benchmarks.traces import Arrival, BadTrace, read_trace

HEADER = "arrival_s,batch,count,vcpus,memory_mib,lifetime_min_s,lifetime_max_s\n"
TRACE = HEADER + "0,0,2,2,2048,300,900\n300,1,3,2,1024,0,\n600,2,1,4,4096,0,0\n"
ARRIVALS = [
    Arrival(0, 0, 2, 2, 2048, 600),
    Arrival(300, 1, 3, 2, 1024, None),
    Arrival(600, 2, 1, 4, 4096, 0),
]


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text(TRACE)
    return path


@pytest.mark.parametrize(
    "saved",
    [
        TRACE.encode(),
        TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
        TRACE.replace("\n", "\r").encode(),
        TRACE.replace(",", "\t").encode("utf-16"),
        TRACE.replace(",", ";").upper().encode(),
        ("\n" + TRACE.replace(",", " , ").replace("\n", "\n\n") + ",,,,,,").encode(),
        TRACE.replace("900", '"900.0"').replace("\n", ",note\n").encode(),
        (HEADER + "\n".join(TRACE.splitlines()[:0:-1])).encode(),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(path, saved):
    path.write_bytes(saved)
    assert read_trace(path) == ARRIVALS


@pytest.mark.parametrize(
    ("saved", "words"),
    [
        ("", "holds no arrivals"),
        (HEADER, "holds no arrivals"),
        (TRACE.replace("vcpus", "cores"), "line 1: the header must name the column vcpus once"),
        ("count," + TRACE, "column count once"),
        (TRACE + "900,3,1", "line 5: it has 3 values, and the header has 7"),
        (HEADER + "0,0,0,1,1,0,0", "line 2: count must be a whole number from 1 to 100000"),
        (HEADER + "-1,0,1,1,1,0,0", "arrival_s must be"),
        (HEADER + "0,0,1,1.5,1,0,0", "vcpus must be .* not '1.5'"),
        (HEADER + "3.000,0,1,1,1,0,0", "arrival_s must be .* not '3.000'"),
        (HEADER + "0,0,1,1,1,9,8", "lifetime_max_s is less than"),
        pytest.param(HEADER + "9" * 200_000, "line 2: field larger", id="long"),
        pytest.param(gzip.compress(TRACE.encode()), "unpack it", id="gzip"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(path, saved, words):
    path.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    with pytest.raises(BadTrace, match=words):
        read_trace(path)


def test_a_trace_has_a_limit_of_size(path, monkeypatch):
    monkeypatch.setattr(traces, "MAX_BYTES", len(TRACE) - 1)
    with pytest.raises(BadTrace, match="larger than the limit"):
        read_trace(path)


def test_servers_are_refused_one_by_one_and_those_that_leave_make_room():
    first = FirstRefusal(ARRIVALS[1], cpu=1, memory=6 / 16)
    assert replay(ARRIVALS, [Size(8, 16)], {}) == Outcome(5, 1, 2, first)
    assert replay(ARRIVALS, [Size(8, 16)], {}, stop_at_refusal=True) == Outcome(4, 1, 2, first)


def test_a_server_with_no_lifetime_still_needs_room_in_its_own_step():
    brief = [Arrival(at_s, 0, 1, 4, 1024, 0) for at_s in (0, 0, 300)]
    outcome = replay(brief, [Size(4, 4)], {})
    assert (outcome.placed, outcome.refused) == (2, 1)


def test_packing_fits_what_spreading_and_best_fit_refuse():
    sizes = [(4, 1), (4, 1), (4, 7), (4, 7), (8, 8)]
    trace = [Arrival(0, 0, 1, vcpus, gib * 1024, None) for vcpus, gib in sizes]
    refused = {name: replay(trace, [Size(8, 8)] * 3, WEIGHTS[name]).refused for name in WEIGHTS}
    assert refused == {"default": 1, "negative": 1, "packing": 0}


def test_the_command_reports_refusals_and_fill(path, capsys):
    assert main([str(path), "--hosts", "1:8:16", "--weights", "packing"]) == 0
    assert capsys.readouterr().out == (
        "packing: 5 placed, 1 refused (2 vCPUs). First at hour 0.1 (2 vCPUs, 1024 MiB), "
        "with 100.0% of CPU and 37.5% of memory claimed.\n"
    )
    assert main([str(path), "--hosts", "1:8:16", "--weights", "default", "--every", "2"]) == 0
    assert capsys.readouterr().out == "default: 3 placed, 0 refused.\n"


def test_the_command_says_why_it_has_nothing_to_replay(path, capsys):
    assert main([str(path), "--hosts", "1:8:16", "--from-hour", "1"]) == 1
    assert "no arrival in those hours" in capsys.readouterr().err
    assert main([str(path.parent), "--hosts", "1:8:16"]) == 1
    assert "cannot read" in capsys.readouterr().err


def test_the_comparison_needs_a_trace_that_fills_its_fleets(path, monkeypatch):
    monkeypatch.delenv(packing.TRACE_VARIABLE, raising=False)
    with pytest.raises(CannotMeasure, match=packing.TRACE_VARIABLE):
        list(packing.run(Plan()))
    monkeypatch.setenv(packing.TRACE_VARIABLE, str(path))
    with pytest.raises(CannotMeasure, match="do not fill 20 hosts"):
        list(packing.run(Plan()))
