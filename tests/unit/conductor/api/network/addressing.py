"""Short ways to make networks, subnets and ports, and to see a refusal."""

V2 = "/network/v2.0"
SLAAC = {"ipv6_ra_mode": "slaac", "ipv6_address_mode": "slaac"}


def post(client, kind, **fields):
    return client.post(f"{V2}/{kind}s", {kind: fields})


def put(client, kind, resource, **fields):
    return client.put(f"{V2}/{kind}s/{resource['id']}", {kind: fields})


def delete(client, kind, resource):
    return client.delete(f"{V2}/{kind}s/{resource['id']}")


def show(client, kind, resource):
    return client.network("GET", f"/{kind}s/{resource['id']}")[kind]


def ids(client, kind, **query):
    return [each["id"] for each in client.network("GET", f"/{kind}s", **query)[f"{kind}s"]]


def body_of(reply):
    assert reply.status < 300, reply
    return next(iter(reply.json.values()))


def refusal(reply):
    return f"{reply.status} {reply.message}"


def new_network(client, *cidrs, **fields):
    network = body_of(post(client, "network", **fields))
    return network | {"subnets": [body_of(add_subnet(client, network, cidr)) for cidr in cidrs]}


def add_subnet(client, network, cidr, **fields):
    fields = {"ip_version": 6 if ":" in cidr else 4, "cidr": cidr} | fields
    return post(client, "subnet", network_id=network["id"], **fields)


def add_port(client, network, **fields):
    return post(client, "port", network_id=network["id"], **fields)


def new_port(client, network, **fields):
    return body_of(add_port(client, network, **fields))


def addresses(port):
    return [fixed["ip_address"] for fixed in port["fixed_ips"]]


def pools(*ranges):
    return [dict(zip(("start", "end"), text.split("-"), strict=True)) for text in ranges]
