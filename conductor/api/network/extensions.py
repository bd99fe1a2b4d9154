"""The extensions of Neutron's API that are served. Clients choose their requests by this list."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.api.network.lists import narrowed
from conductor.policy import ANY_READER, define
from hostler.model.errors import NotFound

EXTENSIONS = {
    "allowed-address-pairs": "Further addresses that a port may send from",
    "auto-allocated-topology": "A network and a router, made on request",
    "binding": "The host of a port",
    "default-subnetpools": "Subnets from the default pool",
    "empty-string-filtering": "Filters by empty text",
    "ext-gw-mode": "Gateways with or without SNAT",
    "external-net": "External networks",
    "extra_dhcp_opt": "DHCP options of a port",
    "extraroute": "Static routes of a router",
    "extraroute-atomic": "Adding and removing single routes",
    "filter-validation": "Refusal of unknown filters",
    "fip-port-details": "Details of a floating IP's port",
    "ip-substring-filtering": "Finding ports by part of an address",
    "l3-ha": "Routers whose gateways fail over",
    "net-mtu": "The MTU of a network",
    "net-mtu-writable": "Setting the MTU of a network",
    "pagination": "Lists by the page",
    "port-security": "Turning port security off",
    "port-security-groups-filtering": "Ports by security group",
    "project-id": "The attribute project_id",
    "provider": "Flat and VLAN provider networks",
    "quota-check-limit": "Checking a new limit against what is in use",
    "quota-check-limit-default": "Checking a new limit unless it is forced",
    "quota_details": "The usage of each quota",
    "quotas": "Quotas of a project",
    "rbac-policies": "Sharing a network with chosen projects",
    "revision-if-match": "Changes that depend on a revision",
    "router": "Routers and floating IPs",
    "security-group": "Security groups and their rules",
    "security-groups-normalized-cidr": "The normal form of a rule's prefix",
    "service-type": "The list of service providers",
    "sorting": "Sorted lists",
    "standard-attr-description": "Descriptions",
    "standard-attr-revisions": "Revision numbers",
    "standard-attr-tag": "Tags",
    "standard-attr-timestamp": "Times of creation and change",
    "subnet-external-network": "The subnets of external networks",
    "subnet_allocation": "Subnet pools",
    "tag-creation": "Adding several tags at once",
    "tag-ports-during-bulk-creation": "Tags in a create",
}


def index(request: Request) -> Json:
    return {"extensions": [_view(request, alias) for alias in EXTENSIONS]}


def show(request: Request, alias: str) -> Json:
    if alias not in EXTENSIONS:
        raise NotFound(f"Hostler does not support the extension {alias}.")
    return {"extension": _view(request, alias)}


def list_providers(request: Request) -> Json:
    """Of VPNs, load balancers and the like. The SDK asks before it cleans up a project."""
    return {"service_providers": []}


def _view(request: Request, alias: str) -> Json:
    name = EXTENSIONS[alias]
    view = {"alias": alias, "name": name, "description": f"{name}.", "links": []}
    return narrowed(request.query, view | {"updated": "2027-01-04T00:00:00Z"})


_RULE, _PROVIDERS_RULE = (define(f"get_{n}", ANY_READER) for n in ("extension", "service_provider"))
_PROVIDERS_QUERY = ("service_type", "name", "default", "fields")

ROUTES = [
    Route("GET", "/v2.0/extensions", _RULE, index, query=["fields"]),
    Route("GET", "/v2.0/extensions/{alias}", _RULE, show, query=["fields"]),
    Route(
        "GET", "/v2.0/service-providers", _PROVIDERS_RULE, list_providers, query=_PROVIDERS_QUERY
    ),
]
