"""What a test asks of the northbound database, by OVN's own tool."""

import json


def table(central, name, *columns):
    """Sets are lists, maps are dicts and references are UUIDs."""
    listed = json.loads(central.nbctl("-f", "json", f"--columns={','.join(columns)}", "list", name))
    return [dict(zip(columns, map(_plain, row), strict=True)) for row in listed["data"]]


def _plain(value):
    if not isinstance(value, list):
        return value
    kind, inner = value
    return {"uuid": str, "map": dict, "set": lambda atoms: list(map(_plain, atoms))}[kind](inner)


def listed(value):
    return value if isinstance(value, list) else [value]


def port_names(central):
    return {row["name"] for row in table(central, "logical_switch_port", "name")}


def port_options(central, port_id):
    rows = table(central, "logical_switch_port", "name", "options")
    return next(row["options"] for row in rows if row["name"] == port_id)


def rule_ids(central):
    marks = [row["external_ids"] for row in table(central, "acl", "external_ids")]
    return {m["hostler:id"] for m in marks if m.get("hostler:kind") == "security_group_rule"}


def open_ports(central):
    """Those that have port security, and no default drop in each direction."""
    acls = {row["_uuid"]: row for row in table(central, "acl", "_uuid", "match", "action")}
    guarded = set()
    for group in table(central, "port_group", "name", "ports", "acls"):
        drops = {
            acls[id_]["match"] for id_ in listed(group["acls"]) if acls[id_]["action"] == "drop"
        }
        if drops >= {f"{side} == @{group['name']} && ip" for side in ("inport", "outport")}:
            guarded.update(listed(group["ports"]))
    ports = table(central, "logical_switch_port", "_uuid", "name", "port_security")
    return [p["name"] for p in ports if p["port_security"] and p["_uuid"] not in guarded]
