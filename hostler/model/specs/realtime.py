"""The vCPUs that run under the host's real-time scheduler."""

from hostler.model.needs import NumaNeeds
from hostler.model.specs.settings import Setting, Settings, refusal


def realtime_switch(settings: Settings) -> Setting | None:
    switch = settings.agreed("cpu_realtime")
    return switch if switch and switch.value else None


def realtime_mask(settings: Settings) -> Setting | None:
    """The image's comes first. Neither counts unless the flavor turns real time on."""
    flavor, image = settings.pair("cpu_realtime_mask")
    return (image or flavor) if realtime_switch(settings) else None


def realtime_of(settings: Settings, numa: NumaNeeds | None) -> tuple[int, ...]:
    if not (switch := realtime_switch(settings)):
        return ()
    mask, policy = realtime_mask(settings), settings.pair("cpu_policy")
    if numa is None or not numa.pinned_vcpus:
        raise refusal([switch, *policy], "it needs hw:cpu_policy=dedicated or mixed")
    chosen = mask.value.among(settings.vcpus) if mask else frozenset(range(settings.vcpus))
    if not chosen or max(chosen) >= settings.vcpus:
        raise refusal([mask], f"it must name some of the vCPUs 0 to {settings.vcpus - 1}")
    if shared := chosen.difference(*(cell.pinned for cell in numa.cells)):
        raise refusal([switch, mask], f"vCPU {min(shared)} is real-time, and so must be pinned")
    # The emulator would starve on a CPU whose vCPU never yields to it.
    if len(chosen) == settings.vcpus and numa.emulator is None:
        raise refusal(
            [switch, mask],
            "hw:cpu_realtime_mask must leave a vCPU out for the emulator, "
            "unless hw:emulator_threads_policy is set",
        )
    return tuple(sorted(chosen))
