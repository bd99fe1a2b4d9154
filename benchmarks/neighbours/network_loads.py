"""Loads on networking. They run with OVN, and the neighbour boots with a port and adds rules."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.neighbours.api_loads import fill, keep_reading
from benchmarks.neighbours.trial import Trial
from conductor.api.network.collection import MOST_IN_BULK

_CLIENTS = 8


def bulk_ports(trial: Trial) -> None:
    """Eight clients each make 2,000 ports, as many at a time as is allowed."""
    network_id = _own_network(trial)
    with trial.beside_neighbour():
        _at_once(lambda _: _add_ports(trial, network_id, 10 * trial.hosts))


def rule_changes(trial: Trial) -> None:
    """Eight clients each make a group, give it 500 rules and delete it, five times."""

    def client(_: int) -> None:
        for _ in range(5):
            group = call("POST", "/security-groups", {"security_group": {}})["security_group"]
            rules = [
                {"security_group_id": group["id"], "direction": "ingress", "protocol": "tcp"}
                | {"port_range_min": port, "port_range_max": port}
                for port in range(1, min(MOST_IN_BULK, 5 * trial.hosts) + 1)
            ]
            call("POST", "/security-group-rules", {"security_group_rules": rules})
            call("DELETE", f"/security-groups/{group['id']}")

    call = trial.heavy.call_network
    with trial.beside_neighbour():
        _at_once(client)


def port_lists(trial: Trial) -> None:
    """Eight clients list, sort and search 10,000 ports."""
    _add_ports(trial, _own_network(trial), 50 * trial.hosts)
    trial.await_quiet()
    queries = "", "sort_key=name", "fixed_ips=ip_address_substr=999", "binding:vnic_type=none"
    with trial.beside_neighbour():
        keep_reading(trial, trial.heavy, "network", [f"/v2.0/ports?{q}" for q in queries] * 2)


def create_with_ports(trial: Trial) -> None:
    """Three creates of as many servers as is allowed, each server with a port."""
    networks = [{"uuid": _own_network(trial)}]
    with trial.beside_neighbour():
        fill(trial, 15 * trial.hosts, networks=networks)


def _own_network(trial: Trial) -> str:
    post = partial(trial.heavy.call_network, "POST")
    network_id: str = post("/networks", {"network": {}})["network"]["id"]
    post("/subnets", {"subnet": {"network_id": network_id, "cidr": "10.0.0.0/16", "ip_version": 4}})
    return network_id


def _add_ports(trial: Trial, network_id: str, count: int) -> None:
    for start in range(0, count, MOST_IN_BULK):
        ports = [{"network_id": network_id}] * min(MOST_IN_BULK, count - start)
        trial.heavy.call_network("POST", "/ports", {"ports": ports})


def _at_once(client: Callable[[int], None]) -> None:
    with ThreadPoolExecutor(_CLIENTS) as pool:
        list(pool.map(client, range(_CLIENTS)))
