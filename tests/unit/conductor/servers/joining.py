"""Networks and ports for tests of servers, made and read through the API."""

import pytest

from hostler.cli.client import Refused


def make(user, kind, **fields):
    path = f"/{kind.replace('_', '-').replace('policy', 'policie')}s"
    return user.client.network("POST", path, {kind: fields})[kind]["id"]


def new_network(user, name="net", cidr="10.0.0.0/24", subnet=None, **fields):
    network = make(user, "network", name=name, **fields)
    version = 6 if ":" in cidr else 4
    make(user, "subnet", network_id=network, cidr=cidr, ip_version=version, **subnet or {})
    return network


def on(*networks):
    return {"networks": [{"uuid": network} for network in networks]}


def ports(user, **query):
    return user.client.network("GET", "/ports", **query)["ports"]


def fixed_ips(server):
    return {
        name: [each["addr"] for each in some] for name, some in server.body["addresses"].items()
    }


def refusal(call, *arguments, **fields):
    with pytest.raises(Refused) as refused:
        call(*arguments, **fields)
    return str(refused.value)
