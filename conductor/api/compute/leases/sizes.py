"""A lease's own size, in place of a stored flavor."""

import math
from decimal import Decimal
from hashlib import sha256

import msgspec

from conductor.api.compute import extra_specs
from conductor.api.compute.lease_terms import CREATE_RULE
from conductor.api.compute.leases import flavor_bounds
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request
from hostler.ledger import flavors, images
from hostler.model.allocations import MILLI
from hostler.model.errors import bad_field
from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.specs import needs_of

MOST_VCPUS = 4096
# Without a floor, a guest that claims next to nothing could keep all of a host's CPUs busy.
LEAST_MILLI_PER_VCPU = 50
# These describe the guest. The rest pick hosts and their devices, which is the operator's to grant.
_GUEST_SPECS = "hw:"

_CPU = f"a number from 0.001 to {MOST_VCPUS}, in thousandths at the finest"
RESOURCES = fields.record(
    {
        "cpu": fields.matching(r"[0-9]{1,4}(\.[0-9]+)?", _CPU, most=32)
        | {"type": ["number", "string"], "minimum": 0, "maximum": MOST_VCPUS},
        "vcpus": fields.integer(1, MOST_VCPUS),
        "memory_mb": fields.integer(1),
        "disk_gb": fields.integer(1),
        "extra_specs": extra_specs.SPECS,
    },
    required=["memory_mb"],
)


def own_flavor(request: Request, given: Json, image_id: str) -> Flavor:
    """Equal sizes give equal flavors, so that a scheduler weighs them once."""
    request.require(f"{CREATE_RULE}:own_size")
    specs = given.get("extra_specs", {})
    if not all(key.startswith(_GUEST_SPECS) for key in specs):
        request.require(f"{CREATE_RULE}:host_specs")
    specs = dict(sorted(extra_specs.checked(specs, strictly=True).items()))
    cpu_milli, vcpus = _cpus(given)
    image = _visible_image(request, image_id)
    memory_mb = int(given["memory_mb"])
    disk_gb = int(given.get("disk_gb", max(1, image.least_disk_gb if image else 0)))
    digest = sha256(msgspec.json.encode([cpu_milli, vcpus, memory_mb, disk_gb, specs]))
    flavor = Flavor(
        id=f"own:{digest.hexdigest()[:32]}",  # no stored flavor's id has a colon
        name=f"{cpu_milli / MILLI:.7g}cpu-{memory_mb}mb-{disk_gb}gb",
        vcpus=vcpus,
        cpu_milli=None if cpu_milli == vcpus * MILLI else cpu_milli,
        memory_mb=memory_mb,
        root_gb=disk_gb,
        extra_specs=specs,
    )
    if image and flavor.cpu_milli:
        numa = needs_of(flavor, image).numa
        if numa and numa.pinned_vcpus:
            raise bad_field("lease.resources.cpu", "the same as vcpus when CPUs are pinned")
    if image and not request.may(f"{CREATE_RULE}:any_size"):
        flavor_bounds.require_within(flavor, image, _open_flavors(request))
    return flavor


def _open_flavors(request: Request) -> list[Flavor]:
    with request.ledger.read() as db:
        return flavors.usable_by(db, request.caller.project_id)


def _cpus(given: Json) -> tuple[int, int]:
    if "cpu" not in given:
        vcpus = int(given.get("vcpus", 1))
        return vcpus * MILLI, vcpus
    exact = Decimal(str(given["cpu"]).strip()) * MILLI
    if exact != int(exact) or not 1 <= exact <= MOST_VCPUS * MILLI:
        raise bad_field("lease.resources.cpu", _CPU)
    vcpus = int(given.get("vcpus", math.ceil(exact / MILLI)))
    if vcpus > 1 and exact < vcpus * LEAST_MILLI_PER_VCPU:
        least = vcpus * LEAST_MILLI_PER_VCPU / MILLI
        raise bad_field("lease.resources.cpu", f"at least {least:g} for {vcpus} vCPUs")
    return int(exact), vcpus


def _visible_image(request: Request, image_id: str) -> Image | None:
    """The workflow refuses any other, and until then nothing may depend on it."""
    with request.ledger.read() as db:
        image = images.get_many(db, [image_id]).get(image_id)
    if image and (
        image.public or image.project_id == request.caller.project_id or request.is_admin
    ):
        return image
    return None
