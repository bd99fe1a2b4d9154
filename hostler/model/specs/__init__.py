"""Reading a flavor's extra specs and an image's properties. docs/user/flavors.md lists them."""

from collections.abc import Collection
from typing import Any

from hostler.model.errors import Invalid
from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.needs import Needs, Pairs
from hostler.model.specs import conditions, devices, vocabulary
from hostler.model.specs.numa import cpu_topology_of, numa_of
from hostler.model.specs.settings import Setting, Settings, listed, read, refusal
from hostler.model.specs.vocabulary import NoTerm, Presence, Term

_NOTHING = Needs()


def needs_of(flavor: Flavor, image: Image) -> Needs:
    """Raises `Invalid`, naming the keys, for what is malformed, contradictory or not served."""
    if not flavor.extra_specs and not image.properties:
        return _NOTHING
    settings = Settings(flavor, image)
    numa = numa_of(settings)
    traits = _values(settings, vocabulary.TRAIT)
    resources = _values(settings, vocabulary.RESOURCE)
    of_image = _values(settings, vocabulary.IMAGE)
    chosen = _devices(settings)
    if chosen.get("firmware_type") == "uefi":
        traits = dict(sorted((traits | {devices.UEFI_TRAIT: Presence.REQUIRED}).items()))
    return Needs(
        numa=numa,
        cpu_topology=cpu_topology_of(settings, numa),
        pmu=pmu.value if (pmu := settings.agreed("pmu")) else None,
        devices=tuple(chosen.items()),
        traits=tuple(name for name in traits if traits[name] is Presence.REQUIRED),
        forbidden_traits=tuple(name for name in traits if traits[name] is Presence.FORBIDDEN),
        resources=tuple(
            (name, count)
            for name, count in resources.items()
            if count and name.startswith("CUSTOM_")
        ),
        labels=_conditions(settings, vocabulary.LABEL),
        capabilities=_conditions(settings, vocabulary.CAPABILITY),
        architecture=of_image.get("hw_architecture"),
        hypervisor_type=of_image.get("img_hv_type"),
        hypervisor_version=of_image.get("img_hv_requested_version"),
    )


def check_namespaces(flavor: Flavor, custom: Collection[str]) -> None:
    """Refuses the specs that `needs_of` passes over, unless the operator has vouched for them."""
    if strange := sorted(
        key
        for key in flavor.extra_specs
        if vocabulary.of_spec(key) is NoTerm.FOREIGN and key.partition(":")[0] not in custom
    ):
        raise Invalid(
            f"flavorRef: these extra specs are not supported: {listed(strange)}. "
            "Their namespaces are not in [scheduler] custom_spec_namespaces."
        )


def check_spec(key: str, text: str) -> None:
    """What can be said of one spec as it is set, when the others may be yet to come."""
    term = vocabulary.of_spec(key)
    if term is NoTerm.UNKNOWN:
        namespace = key.partition(":")[0]
        hint = ""
        if namespace == vocabulary.CAPABILITY:
            hint = f" Hosts have {', '.join(sorted(conditions.HOST_ATTRIBUTES))}."
        elif namespace.startswith((vocabulary.TRAIT, vocabulary.RESOURCE)):
            hint = " Its names have only capitals, digits and underscores."
        raise Invalid(f"Extra spec {key}: the namespace {namespace} has no such key.{hint}")
    if isinstance(term, Term) and ":" in key:
        read(term, key, text)
    elif grouped := vocabulary.of_request_group(key):
        read(grouped, key, text)


def _values(settings: Settings, family: str) -> dict[str, Any]:
    return {
        name: setting.value
        for name in sorted(settings.family(family))
        if (setting := settings.agreed(name, family))
    }


def _devices(settings: Settings) -> dict[str, str]:
    chosen = _values(settings, vocabulary.DEVICE)

    def refuse(why: str, *names: str, other: Setting | None = None) -> Invalid:
        return refusal([*(settings.agreed(name, vocabulary.DEVICE) for name in names), other], why)

    for bus in devices.BUSES:
        if chosen.get(bus) == "ide" and devices.family_of(chosen.get("machine_type", "")) == "q35":
            raise refuse("a q35 machine has no IDE", bus, "machine_type")
    if chosen.get("vif_multiqueue_enabled") == "on" and chosen.get("vif_model") not in (
        None,
        "virtio",
    ):
        raise refuse("only virtio has several queues", "vif_multiqueue_enabled", "vif_model")
    trait = settings.agreed(devices.UEFI_TRAIT, vocabulary.TRAIT)
    if chosen.get("firmware_type") == "uefi" and trait and trait.value is Presence.FORBIDDEN:
        raise refuse("UEFI needs a host with that trait", "firmware_type", other=trait)
    return chosen


def _conditions(settings: Settings, family: str) -> Pairs:
    """A key that is given with and without its namespace must meet both conditions."""
    given = settings.family(family)
    return tuple(sorted({(name, one.value) for name in given for one in given[name]}))
