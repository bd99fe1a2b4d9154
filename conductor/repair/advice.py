"""What an operator can do about a violation that no step of a repair takes on."""

_SHRUNK = (
    "Give the host back what it had, in its configuration or its aggregates, or move servers "
    "off it."
)
_PLACED_APART = "Run `hostler rebalance`, or delete some members."

USUAL = "Run the repair again."
BY_CODE = {
    "host-overcommitted": _SHRUNK,
    "cpu-not-dedicated": _SHRUNK,
    "fit-not-on-host": _SHRUNK,
    "cpu-pinned-twice": "Delete all but one of these servers.",
    "address-given-twice": "Delete all but one of these servers.",
    "claim-differs-from-flavor": "Delete the server, and create it again.",
    "affinity-broken": _PLACED_APART,
    "anti-affinity-broken": _PLACED_APART,
    "future-overcommitted": (
        "See that a scheduler runs. If that does not clear it, make room on the host, or cancel "
        "a lease that has booked there."
    ),
    "booking-forbidden": (
        "See that a scheduler runs, with the same options as the conductors. It books another "
        "host, or marks the lease as at risk."
    ),
    "zone-broken": "Put the host back in its zone, or migrate the server.",
    "lease-overdue": "See that a scheduler and a conductor run, and read their logs.",
    "server-stranded": (
        "Mend the host and set its service up again, or evacuate it with `hostler drain`. Servers "
        "with local disks leave only with --lose-disks."
    ),
    "task-overdue": "See that a scheduler and the host's agent run, and read their logs.",
}
