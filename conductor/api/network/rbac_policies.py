"""RBAC policies."""

from conductor.api.framework import fields
from conductor.api.network.attributes import ID, PROJECT_ID, Attribute
from conductor.api.network.collection import Collection
from conductor.networking.rbac_policies import RBAC_POLICIES
from hostler.model.networking.networks import Access

_OBJECT_TYPE = fields.choice("network") | {"description": "network, as nothing else can be shared"}

COLLECTION = Collection(
    RBAC_POLICIES,
    [
        Attribute("object_type", _OBJECT_TYPE, constant="network", required=True, update=False),
        Attribute("object_id", ID, field="network_id", required=True, update=False),
        Attribute("action", fields.choice(*Access), required=True, update=False),
        Attribute("target_tenant", PROJECT_ID, field="target_project_id", required=True),
    ],
    plural="rbac_policies",
    described=False,
)

ROUTES = COLLECTION.routes()
