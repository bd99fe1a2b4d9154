"""Random hosts, demands and changes, small enough that hosts fill up and rules collide."""

from msgspec.structs import replace

from hostler.model.groups import Policy
from hostler.model.resources import Amounts
from hostler.model.servers import Retry
from tests.support import values
from tests.unit.scheduler import build


def inventory(rng):
    return values.inventory(
        vcpus=rng.choice([1, 2, 4, 8]),
        memory_mb=rng.choice([2048, 4096, 8192, 8192, rng.randrange(1024, 40_000)]),
        disk_gb=rng.choice([0, 10, 40, 100]),
        cpu_allocation_ratio=rng.choice([1.0, 1.0, 4.0]),
        ram_allocation_ratio=rng.choice([1.0, 1.5]),
        reserved_host_memory_mb=rng.choice([0, 512]),
        availability_zone=rng.choice([None, None, "east"]),
    )


def host(rng, name):
    fresh = build.host(name, inventory(rng))
    return changed(rng, fresh) if rng.random() < 0.4 else fresh


def changed(rng, old):
    """What a release, another scheduler, an operator or an agent may make of a host."""
    new_inventory = inventory(rng)  # it may shrink below its claims
    changes = [
        {"used": Amounts()},
        {"used": old.used + Amounts(1000, 1024, 1024)},
        {"disabled": not old.disabled},
        {"heard": not old.heard},
        {"forced_down": not old.forced_down},
        {"failed_builds": rng.randrange(3)},
        {"inventory": new_inventory, "capacity": new_inventory.capacity},
    ]
    return replace(old, **rng.choice(changes))


def shape(rng):
    size = values.flavor(
        rng.choice([1, 1, 2, 4]), rng.choice([512, 1024, 4096]), rng.choice([0, 1, 10])
    )
    return {"size": size, "zone": rng.choice([*[None] * 6, build.DEFAULT_ZONE, "east", "nowhere"])}


def groups(rng):
    crowded = values.group(Policy.ANTI_AFFINITY, max_server_per_host=rng.randint(2, 3))
    return [crowded, values.group(Policy.AFFINITY), *map(values.group, Policy)]


def demand(rng, shapes, group, host_names):
    wanted = rng.choice(shapes) | {"group": group}
    if rng.random() < 0.15:
        names = [*host_names, "departed"]
        checked = group and group.policy.hard
        retry = Retry(
            failed_hosts=tuple(rng.choices(names, k=2)),
            named_hosts=tuple(rng.choices(names, k=rng.randrange(3) if checked else 0)),
            last_failure="It broke.",
        )
        return build.demand(retry=retry, **wanted)
    count = rng.choice([1, 1, 1, 2, 3, 6])
    return build.demand(count=count, min_count=rng.randint(1, count), **wanted)
