"""Gives each guest cell a host cell of its own, in polynomial time."""

from collections.abc import Mapping, Sequence


def match(options: Sequence[Sequence[int]], start: Mapping[int, int] = {}) -> dict[int, int]:
    """A host cell for as many guest cells as can have one, by augmenting paths.

    `options` holds each guest cell's host cells, best first. A guest cell that has one, from
    `start` or from its turn, is moved only to make way for another that has no free choice.
    """
    tenants = {host_cell: guest_cell for guest_cell, host_cell in start.items()}

    def settle(guest_cell: int, tried: set[int]) -> bool:
        for host_cell in options[guest_cell]:
            if host_cell not in tenants:
                tenants[host_cell] = guest_cell
                return True
        for host_cell in options[guest_cell]:
            if host_cell not in tried:
                tried.add(host_cell)
                if settle(tenants[host_cell], tried):
                    tenants[host_cell] = guest_cell
                    return True
        return False

    for guest_cell in range(len(options)):
        if guest_cell not in start:
            settle(guest_cell, set())
    return {guest_cell: host_cell for host_cell, guest_cell in tenants.items()}
