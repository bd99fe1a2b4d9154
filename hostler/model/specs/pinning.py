"""Which vCPUs get a host CPU to themselves, and how those CPUs are chosen."""

from collections.abc import Sequence
from typing import NamedTuple

from hostler.model.needs import EmulatorPolicy, ThreadPolicy
from hostler.model.specs.settings import Setting, Settings, refusal
from hostler.model.specs.values import MOST_VCPUS
from hostler.model.specs.vocabulary import RESOURCE, TRAIT, CpuPolicy

_NEEDS_PINS = "it needs hw:cpu_policy=dedicated or mixed"


class Pinning(NamedTuple):
    pins: int  # how many vCPUs are pinned
    cause: Setting | None
    mask: frozenset[int] | None
    threads: ThreadPolicy
    emulator: EmulatorPolicy | None

    def share_out(self, cells: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Each cell's pinned vCPUs. With no mask, the cells take turns to leave one shared."""
        if self.mask is not None:
            return [tuple(vcpu for vcpu in cell if vcpu in self.mask) for cell in cells]
        turns = sorted((turn, vcpu) for cell in cells for turn, vcpu in enumerate(cell))
        shared = {vcpu for _, vcpu in turns[: len(turns) - self.pins]}
        return [tuple(vcpu for vcpu in cell if vcpu not in shared) for cell in cells]


def pinning_of(settings: Settings) -> Pinning:
    policy, mask = _policy(settings), settings.agreed("cpu_dedicated_mask")
    emulator = settings.agreed("emulator_threads_policy")
    isolated = emulator if emulator and emulator.value is EmulatorPolicy.ISOLATE else None
    shared, dedicated = settings.agreed("VCPU", RESOURCE), settings.agreed("PCPU", RESOURCE)
    chosen = None
    if mask and not (policy and policy.value is CpuPolicy.MIXED):
        raise refusal([mask, policy], "a mask needs hw:cpu_policy=mixed")
    if policy and (shared or dedicated):
        raise refusal([policy, shared, dedicated], "give a CPU policy or CPU resources, not both")
    if shared or dedicated:
        count = _count_resources(settings.vcpus, shared, dedicated, isolated)
    elif policy and policy.value is CpuPolicy.MIXED:
        chosen = _masked(settings.vcpus, policy, mask)
        count = len(chosen)
    else:
        count = settings.vcpus if policy and policy.value is CpuPolicy.DEDICATED else 0
    threads = _thread_policy(settings)
    for dependent in (threads, isolated):
        if dependent and not count:
            raise refusal([dependent, policy], _NEEDS_PINS)
    return Pinning(
        count,
        policy or dedicated,
        chosen,
        threads.value if threads else ThreadPolicy.PREFER,
        emulator.value if emulator else None,
    )


def _policy(settings: Settings) -> Setting | None:
    flavor, image = settings.pair("cpu_policy")
    order = list(CpuPolicy)
    if flavor and image and order.index(image.value) > order.index(flavor.value):
        raise refusal([flavor, image], "an image may not ask for more pinning than its flavor")
    return flavor or image


def _masked(vcpus: int, policy: Setting, mask: Setting | None) -> frozenset[int]:
    if mask is None:
        raise refusal([policy], "it needs hw:cpu_dedicated_mask")
    if max(mask.value.included | mask.value.excluded) >= vcpus:
        raise refusal([mask], f"the flavor's last vCPU is number {vcpus - 1}")
    chosen: frozenset[int] = mask.value.among(min(vcpus, MOST_VCPUS + 1))
    if not 0 < len(chosen) < vcpus:
        raise refusal([policy, mask], "the mask must name some of the vCPUs, and not all")
    return chosen


def _count_resources(
    vcpus: int, shared: Setting | None, dedicated: Setting | None, isolated: Setting | None
) -> int:
    pinned: int = dedicated.value if dedicated else 0
    if not pinned and not shared:
        return 0
    emulator = isolated if pinned else None
    pinned -= bool(emulator)
    if pinned + (shared.value if shared else 0) != vcpus:
        needed = f"{vcpus + 1}: the flavor's vCPUs and one for the emulator"
        raise refusal(
            [shared, dedicated, emulator],
            f"VCPU and PCPU must add up to {needed if emulator else f'the {vcpus} vCPUs'}",
        )
    return pinned


def _thread_policy(settings: Settings) -> Setting | None:
    flavor, image = settings.pair("cpu_thread_policy")
    if flavor and flavor.value is not ThreadPolicy.PREFER:
        policy = settings.agreed("cpu_thread_policy")
    else:
        policy = image or flavor
    if policy and (trait := settings.agreed("HW_CPU_HYPERTHREADING", TRAIT)):
        raise refusal([policy, trait], "give a thread policy or this trait, not both")
    return policy
