"""The shape of every RPC message, as the JSON Schema of each method and value."""

import json

import msgspec

from hostler.rpc import agent, agent_versions, conductor, scheduler
from hostler.rpc.interface import Method

_INTERFACES = {
    "hostler-compute": agent,
    "hostler-conductor": conductor,
    "hostler-scheduler": scheduler,
}


def versions():
    return {
        "hostler-compute": agent_versions.VERSION,
        "hostler-conductor": conductor.ADDRESS.version,
        "hostler-scheduler": scheduler.ADDRESS.version,
    }


def methods(topic):
    found = vars(_INTERFACES[topic]).values()
    return {method.name: method for method in found if isinstance(method, Method)}


def shapes():
    found = {}
    for topic, version in versions().items():
        kinds = {
            f"{name} {part}": getattr(method, part)
            for name, method in methods(topic).items()
            for part in ("argument", "result")
        }
        schemas, values = msgspec.json.schema_components(kinds.values(), ref_template="{name}")
        for value in values.values():
            del value["title"]
            value.pop("description", None)
        found[topic] = {"version": version, **dict(zip(kinds, schemas, strict=True)), **values}
    return json.loads(json.dumps(found))


def as_text():
    """JSON with a line for each shape, so that a change shows as one."""
    parts = (
        f' "{topic}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(shape)}' for name, shape in sorted(some.items()))
        + "\n }"
        for topic, some in shapes().items()
    )
    return "{\n" + ",\n".join(parts) + "\n}\n"
