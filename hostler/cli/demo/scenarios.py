"""What the demo tries, and how it judges each result."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from hostler.cli.demo.stage import Landing, Stage, Zone, per_host
from hostler.cli.output import counted
from hostler.model.server_groups import GroupPolicy

ROUNDS, MEMBERS = 5, 10

SMALL = Zone("small", size=1, room=1)
LONE = Zone("lone", size=1, room=8)
EQUAL = Zone("equal", size=50, room=64)
LOPSIDED = Zone("lopsided", size=50, room=64, giant=True)
TOGETHER = Zone("together", size=50, room=64)
IN_TURN = Zone("in-turn", size=50, room=64)
SLOW = Zone("slow", size=50, room=64, build_seconds=5)
TIGHT = Zone("tight", size=4, room=10)
ROOMY = Zone("roomy", size=4, room=20)


class Trial(NamedTuple):
    title: str
    result: str
    held: bool
    zone: Zone | None = None  # to draw, with the landings on it
    landings: Sequence[Landing] = ()


class Scenario(NamedTuple):
    title: str
    story: str
    play: Callable[[Stage], Iterator[Trial]]


def fleet_file() -> str:
    zones = (SMALL, LONE, EQUAL, LOPSIDED, TOGETHER, IN_TURN, SLOW, TIGHT, ROOMY)
    return "".join(zone.fleet_sections() for zone in zones)


def _failed_batch(stage: Stage) -> Iterator[Trial]:
    stage.boot(stage.admin, name := stage.new_name(), SMALL, count=3)
    batch, claims = stage.landings(name), stage.claims(SMALL)
    result = f"{_tally(batch)}, {counted(claims, 'claim')} left"
    held = _ended(batch, active=0, refused=3) and claims == 0
    yield Trial("Three servers or none", result, held, landings=batch)

    stage.boot(stage.admin, name := stage.new_name(), SMALL)
    single = stage.landings(name)
    yield Trial("Then one, at once", _tally(single), _ended(single, active=1), SMALL, single)


def _groups(stage: Stage) -> Iterator[Trial]:
    group = stage.group(GroupPolicy.ANTI_AFFINITY)
    stage.race([stage.admin] * 2, name := stage.new_name(), LONE, group)
    pair = stage.landings(name)
    held = _ended(pair, active=1, refused=1)
    yield Trial("Two anti-affine servers, one host", _tally(pair), held, landings=pair)
    for zone in (EQUAL, LOPSIDED):
        for policy in GroupPolicy:
            yield _group_rounds(stage, zone, policy)


def _group_rounds(stage: Stage, zone: Zone, policy: GroupPolicy) -> Trial:
    name = stage.new_name()
    rounds = [
        stage.race([stage.admin] * MEMBERS, name, zone, stage.group(policy)) for _ in range(ROUNDS)
    ]
    landings = stage.landings(name)
    groups = [[each for each in landings if each.id in members] for members in rounds]
    hosts = 1 if policy in (GroupPolicy.AFFINITY, GroupPolicy.SOFT_AFFINITY) else MEMBERS
    kept = sum(len(per_host(members)) == hosts for members in groups)
    return Trial(
        f"{policy}, {'one host 10x the rest' if zone.giant else 'equal hosts'}",
        f"{kept} of {ROUNDS} groups on {counted(hosts, 'host')} each",
        kept == ROUNDS and _ended(landings, active=ROUNDS * MEMBERS),
        zone,
        landings,
    )


def _spread(stage: Stage) -> Iterator[Trial]:
    # Begun first, so that the other trials run while these build.
    slow = stage.new_name()
    for _ in range(40):
        stage.boot(stage.admin, slow, SLOW)

    stage.race([stage.admin] * 40, together := stage.new_name(), TOGETHER)
    yield _spread_trial("Sent together", TOGETHER, stage.landings(together))

    in_turn = stage.new_name()
    for _ in range(40):
        stage.boot(stage.admin, in_turn, IN_TURN)
    yield _spread_trial("Sent in turn", IN_TURN, stage.landings(in_turn))
    yield _spread_trial(f"When a build takes {SLOW.build_seconds} s", SLOW, stage.landings(slow))


def _spread_trial(title: str, zone: Zone, landings: Sequence[Landing]) -> Trial:
    used = len(per_host(landings))
    held = _ended(landings, active=40) and used == 40
    return Trial(title, f"{_tally(landings)}, on {counted(used, 'host')}", held, zone, landings)


def _two_users(stage: Stage) -> Iterator[Trial]:
    for zone in (TIGHT, ROOMY):
        stage.race([stage.admin, stage.member] * 20, name := stage.new_name(), zone)
        landings = stage.landings(name)
        loads = per_host(landings)
        held = _ended(landings, active=40) and loads == dict.fromkeys(zone.hosts, 10)
        result = f"{_tally(landings)}, at most {max(loads.values(), default=0)} to a host"
        yield Trial(f"Hosts that fit {zone.room}", result, held, zone, landings)


def _ended(landings: Sequence[Landing], active: int, refused: int = 0) -> bool:
    """A refusal counts only if it has a reason and no host."""
    running = sum(each.active for each in landings)
    explained = sum(not each.active and not each.host and bool(each.fault) for each in landings)
    return (len(landings), running, explained) == (active + refused, active, refused)


def _tally(landings: Sequence[Landing]) -> str:
    active = sum(each.active for each in landings)
    refused = len(landings) - active
    return f"{active} running" + (f", {refused} refused" if refused else "")


SCENARIOS = (
    Scenario("A failed batch holds nothing", "One host has room for one server.", _failed_batch),
    Scenario(
        "Groups hold under a race",
        f"A group's members are separate requests, {MEMBERS} at the same moment. "
        "A strip has a mark for each of 50 hosts: the taller, the more servers.",
        _groups,
    ),
    Scenario("Servers spread out", "40 servers go to 50 equal hosts.", _spread),
    Scenario(
        "Two users share fairly",
        "Two projects each ask for 20 servers at once, on 4 hosts.",
        _two_users,
    ),
)
