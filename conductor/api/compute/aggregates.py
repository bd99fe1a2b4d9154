"""Host aggregates. None can be made, but `openstack hypervisor show` fails without their list."""

from conductor.api import faults
from conductor.api.call import Call, Json
from conductor.api.routes import Route


def index(call: Call) -> Json:
    return {"aggregates": []}


def create(call: Call) -> None:
    raise faults.not_served("host aggregates")


_RULE = "os_compute_api:os-aggregates"

ROUTES = [
    Route("GET", "/os-aggregates", f"{_RULE}:index", index, tolerant=True),
    Route("POST", "/os-aggregates", f"{_RULE}:create", create, body={"type": "object"}),
]
