"""[libvirt] cpu_model_extra_flags: CPU features that guests get, or lack, whatever their model."""

from collections.abc import Mapping
from xml.etree.ElementTree import Element

from compute_agent.drivers.libvirt.xml.elements import add

REQUIRE, DISABLE = "require", "disable"


def policies_of(text: str | None) -> dict[str, str]:
    """libvirt's policy for each feature. As in Nova, a minus takes one away."""
    flags = text.split(",") if text else ()
    return {flag.lstrip("+-"): DISABLE if flag[0] == "-" else REQUIRE for flag in flags}


def apply(cpu: Element, policies: Mapping[str, str]) -> bool:
    """Returns whether that changed anything. Its other features stay."""
    present = {feature.attrib["name"]: feature for feature in cpu.findall("feature")}
    wrong = [n for n in policies if n not in present or present[n].get("policy") != policies[n]]
    for name in wrong:
        feature = present[name] if name in present else add(cpu, "feature", name=name)
        feature.set("policy", policies[name])
    return bool(wrong)
