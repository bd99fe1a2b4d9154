"""Requests in a few words."""

from benchmarks.leases.workloads import Request
from hostler.model.allocations import Amounts
from hostler.model.leases import LeaseKind, Terms

# A server of this size fills a host of it. By default it is saved in 5 s, with 2 s of margin.
SLOT = Amounts(1000, 1000)

WORKLOAD = """\
<?xml version="1.0"?>
<lease-workload name="example">
  <description>A reservation takes both hosts from a lease that later ends early.</description>
  <site>
    <resource-types names="CPU Memory"/>
    <nodes><node-set numnodes="2">
      <res type="CPU" amount="100"/><res type="Memory" amount="1000"/></node-set></nodes>
  </site>
  <lease-requests>
    <lease-request arrival="00:01:00">
      <lease id="8" preemptible="false">
        <nodes><node-set numnodes="2">
          <res type="CPU" amount="100"/><res type="Memory" amount="500"/></node-set></nodes>
        <start><exact time="00:10:00.00"/></start>
        <duration time="00:05:00.00"/>
      </lease>
    </lease-request>
    <lease-request arrival="00:00:00.00">
      <realduration time="00:20:00.00"/>
      <lease id="7" preemptible="true">
        <nodes><node-set numnodes="1">
          <res type="CPU" amount="50"/><res type="Memory" amount="1000"/></node-set></nodes>
        <start/>
        <duration time="01:01:00:00.50"/>
        <software><disk-image id="any.img" size="1024"/></software>
      </lease>
    </lease-request>
  </lease-requests>
</lease-workload>
"""


def queued(name, count, duration, at=0, preemptible=False, **fields):
    terms = Terms(kind=LeaseKind.BEST_EFFORT, duration=duration, preemptible=preemptible)
    return _request(name, count, at, terms, **fields)


def immediate(name, count, duration, at=0, preemptible=False, **fields):
    return _request(name, count, at, Terms(duration=duration, preemptible=preemptible), **fields)


def reserved(name, count, start, duration, at=0, **fields):
    terms = Terms(kind=LeaseKind.RESERVATION, start=start, duration=duration)
    return _request(name, count, at, terms, **fields)


def _request(name, count, at, terms, size=SLOT, **fields):
    return Request(name=name, count=count, arrival=at, terms=terms, size=size, **fields)
