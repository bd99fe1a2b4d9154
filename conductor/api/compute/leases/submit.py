"""POST /leases."""

from conductor.api.compute import large_creates, lease_terms
from conductor.api.compute.leases import expressions, sizes, views
from conductor.api.compute.servers import labels as server_labels
from conductor.api.compute.servers.create import MOST_NETWORKS, MOST_SERVERS
from conductor.api.framework import fields, idempotency
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.policy import ZERO_DISK
from conductor.servers.validate import CreateRequest
from hostler.model.errors import Conflict, Invalid, bad_field
from hostler.model.idempotency_keys import Repeated
from hostler.model.leases import LeaseState

DECISION_SECONDS = 10.0

_LEASE = fields.record(
    {
        "name": fields.NAME,
        "count": fields.integer(1, MOST_SERVERS),
        **lease_terms.FIELDS,
        "image": fields.UUID,
        "flavor": fields.text(1),
        "resources": sizes.RESOURCES,
        "networks": fields.array(fields.UUID, MOST_NETWORKS),
        "group": fields.UUID,
        "availability_zone": fields.matching("[^:]+", "a zone's name, with no :host after it"),
        "key_name": server_labels.KEY_NAME,
        "user_data": server_labels.USER_DATA,
        **expressions.FIELDS,
    },
    required=["name", "image"],
)


def submit(request: Request) -> Reply:
    request.require("os_compute_api:servers:create")
    order = _order(request, request.body["lease"])
    try:
        lease_id = large_creates.create(request, order)[0].lease_id
    except Repeated as earlier:
        lease_id = earlier.answer["lease_id"]
    except Invalid as refusal:
        raise _in_own_words(refusal, order) from None
    assert lease_id
    patience = min(DECISION_SECONDS, request.conf.rpc_response_timeout)
    lease = request.operations.leases.await_decision(lease_id, patience)
    if lease.state is LeaseState.REFUSED:
        raise Conflict(lease.fault.message if lease.fault else "The lease was refused.")
    return Reply(
        views.shown(request, lease, just_made=True),
        {"Location": f"{request.service_url}/leases/{lease.id}"},
        202 if lease.state is LeaseState.PENDING else None,
    )


def _in_own_words(refusal: Invalid, order: CreateRequest) -> Invalid:
    """The workflow names the fields of a create."""
    size = "resources" if order.own_flavor else "flavor"
    ours = {"flavorRef": size, "imageRef": "image", "Hint group": "group"}
    field, _, cause = str(refusal).partition(": ")
    return Invalid(f"{ours[field]}: {cause}") if field in ours else refusal


def _order(request: Request, given: Json) -> CreateRequest:
    if ("flavor" in given) == ("resources" in given):
        raise bad_field("lease.flavor", "given if, and only if, resources is left out")
    count, image_id = int(given.get("count", 1)), given["image"].lower()
    own = sizes.own_flavor(request, given["resources"], image_id) if "resources" in given else None
    return CreateRequest(
        caller=request.caller,
        name=given["name"],
        flavor_id=own.id if own else given["flavor"],
        own_flavor=own,
        image_id=image_id,
        min_count=count,
        max_count=count,
        terms=lease_terms.terms_of(request, given),
        group_id=given.get("group", "").lower() or None,
        availability_zone=given.get("availability_zone"),
        hints=expressions.hints_of(request, given),
        networks=_networks(request, given.get("networks")),
        key_name=given.get("key_name"),
        user_data=server_labels.decoded(given.get("user_data"), "lease.user_data"),
        request_key=idempotency.key_of(request),
        by_admin=request.is_admin,
        may_use_zero_disk=request.may(ZERO_DISK),
    )


def _networks(request: Request, asked: list[str] | None) -> tuple[str, ...]:
    declared = request.backend.networks
    if asked is None:
        if len(declared) > 1:
            raise bad_field("lease.networks", "given, since several networks are declared")
        return tuple(declared)
    ids = tuple(network_id.lower() for network_id in asked)
    for index, network_id in enumerate(ids):
        if network_id not in declared:
            raise bad_field(f"lease.networks[{index}]", "the id of a declared network")
    return ids


ROUTES = [
    Route(
        "POST",
        "/leases",
        lease_terms.CREATE_RULE,
        submit,
        status=201,
        body=fields.wrapped("lease", _LEASE),
        keyed=True,
        load=Load.BATCHED,
    )
]
