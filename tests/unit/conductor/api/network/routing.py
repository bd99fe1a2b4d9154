"""Short ways to make security groups, routers and floating IPs."""

from tests.unit.conductor.api.network.addressing import V2, body_of, new_network, post

GROUPS, RULES = f"{V2}/security-groups", f"{V2}/security-group-rules"


def new_group(client, name="web", **fields):
    return body_of(client.post(GROUPS, {"security_group": {"name": name} | fields}))


def add_rule(client, group, **fields):
    rule = {"security_group_id": group["id"], "direction": "ingress"} | fields
    return client.post(RULES, {"security_group_rule": rule})


def new_external(api, *cidrs, **fields):
    cidrs = cidrs or ["203.0.113.0/24"]
    return new_network(api.admin, *cidrs, **{"router:external": True} | fields)


def new_router(client, external=None, *subnets):
    gateway = external and {"network_id": external["id"]}
    router = body_of(post(client, "router", external_gateway_info=gateway))
    for subnet in subnets:
        assert attach(client, router, subnet_id=subnet["id"]).status == 200
    return router


def attach(client, router, **named):
    return client.put(f"{V2}/routers/{router['id']}/add_router_interface", named)


def detach(client, router, **named):
    return client.put(f"{V2}/routers/{router['id']}/remove_router_interface", named)


def add_floating_ip(client, external, **fields):
    return post(client, "floatingip", floating_network_id=external["id"], **fields)


def new_floating_ip(client, external, **fields):
    return body_of(add_floating_ip(client, external, **fields))


def error(reply):
    """Its status, and Neutron's name for it."""
    return reply.status, reply.json["NeutronError"]["type"]
