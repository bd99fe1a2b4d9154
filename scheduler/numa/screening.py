"""Whether a guest fits, for many hosts at once. The exact twin of `fit_guest`."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from scheduler.fleet.columns import Ints, Mask
from scheduler.numa.cells import Cells
from scheduler.numa.guests import Guest
from scheduler.numa.matching import match
from scheduler.numa.supply import SHARED

Bits = NDArray[np.unsignedinteger[Any]]  # a bit for each of a host's cells

_MOST_KINDS_FOR_SUBSETS = 8
_HOSTS_AT_ONCE = 4096  # bounds the table of subsets


def fits(guest: Guest, cells: Cells, free_memory_mb: Ints) -> Mask:
    found = np.zeros(len(free_memory_mb), np.bool_)
    if len(guest.cells) > cells.width:
        return found
    has_cpus = _has_cpus(guest, cells)
    for kind in guest.usable(cells.page_kinds):
        memory = cells.memory(kind, guest.memory_measure)
        suits = [
            ok & (memory >= need.memory_mb) for need, ok in zip(guest.kinds, has_cpus, strict=True)
        ]
        matched = _has_matching(suits, guest.counts)
        found |= matched if kind.huge else matched & (free_memory_mb >= guest.memory_mb)
    return found


def _has_cpus(guest: Guest, cells: Cells) -> list[Mask]:
    """For each kind of guest cell, a mask of cells by hosts."""
    masks = []
    for need in guest.kinds:
        if not need.dedicated:
            masks.append(cells.cpus(SHARED) >= need.shared)
            continue
        mask = cells.cpus(need.pin_measure) >= need.dedicated
        masks.append(mask & (cells.cpus(SHARED) >= need.shared) if need.shared else mask)
    return masks


def _has_matching(suits: list[Mask], counts: tuple[int, ...]) -> Mask:
    if len(counts) == 1:
        enough: Mask = np.add.reduce(suits[0], axis=0, dtype=np.uint8) >= counts[0]
        return enough
    bits = np.bitwise_or.reduce(np.array(suits) * _bit_of_each(len(suits[0])), axis=1)
    if len(counts) > _MOST_KINDS_FOR_SUBSETS:
        return _by_matching(bits, counts)
    starts = range(0, max(1, bits.shape[1]), _HOSTS_AT_ONCE)
    return np.concatenate([_by_subsets(bits[:, at : at + _HOSTS_AT_ONCE], counts) for at in starts])


def _by_subsets(bits: Bits, counts: tuple[int, ...]) -> Mask:
    """Hall's condition: any set of guest cells has at least as many host cells to choose from."""
    unions = np.zeros((1 << len(counts), bits.shape[1]), bits.dtype)
    for kind, of_kind in enumerate(bits):
        np.bitwise_or(unions[: 1 << kind], of_kind, out=unions[1 << kind : 2 << kind])
    met: Mask = np.logical_and.reduce(np.bitwise_count(unions) >= _cells_of_subsets(counts))
    return met


def _by_matching(bits: Bits, counts: tuple[int, ...]) -> Mask:
    """One matching for each distinct pattern among the hosts that counting does not rule out."""
    found: Mask = np.bitwise_count(np.bitwise_or.reduce(bits)) >= sum(counts)
    found &= (np.bitwise_count(bits) >= np.array(counts)[:, np.newaxis]).all(axis=0)
    patterns = list(map(tuple, bits[:, found].T.tolist()))
    answers = {pattern: _matches(pattern, counts) for pattern in set(patterns)}
    found[np.flatnonzero(found)] = [answers[pattern] for pattern in patterns]
    return found


def _matches(pattern: tuple[int, ...], counts: tuple[int, ...]) -> bool:
    options: list[tuple[int, ...]] = []
    for bits, count in zip(pattern, counts, strict=True):
        options += [_positions(bits)] * count
    return len(match(options)) == len(options)


@lru_cache(maxsize=4096)
def _positions(bits: int) -> tuple[int, ...]:
    return tuple(at for at in range(bits.bit_length()) if bits >> at & 1)


@lru_cache(maxsize=64)
def _bit_of_each(width: int) -> Bits:
    return np.array([[1 << at] for at in range(width)], np.min_scalar_type((1 << width) - 1))


@lru_cache(maxsize=256)
def _cells_of_subsets(counts: tuple[int, ...]) -> NDArray[np.uint8]:
    sums = [0]
    for count in counts:
        sums += [total + count for total in sums]
    return np.array(sums, np.uint8)[:, np.newaxis]
