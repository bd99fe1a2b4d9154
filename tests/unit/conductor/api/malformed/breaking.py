"""Turns one valid request into many that are each broken in one place."""

import json
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

from tests.unit.conductor.api.malformed import values
from tests.unit.conductor.api.malformed.values import Raw

_HOLE = "<hole>"


class Request(NamedTuple):
    method: str
    path: str  # with {parameters}
    parameters: dict[str, Any]
    query: list[tuple[str, Any]]
    headers: dict[str, str]
    body: Any
    version: int

    def send(self, client):
        path = self.path.format_map({k: quote(_text(v), "") for k, v in self.parameters.items()})
        url = f"{path}?{urlencode(self.query)}" if self.query else path
        version = f"2.{self.version}"
        return client.request(self.method, url, self.body, version=version, headers=self.headers)


def _text(value):
    return value if isinstance(value, bytes) else str(value)


class Breaker:
    """Each method yields pairs of a description and a request.

    Each place gets the values that databases differ over, and `share` of the others.
    """

    def __init__(self, random, share):
        self._random, self._share = random, share

    def paths(self, valid):
        for name, good in valid.parameters.items():
            near = [f"{good} ", str(good).swapcase()]
            for bad in (*self._awkward(near), *self._some(values.BYTES)):
                parameters = valid.parameters | {name: bad}
                yield f"path {name} = {bad!r:.60}", valid._replace(parameters=parameters)

    def queries(self, valid, names):
        for name in names:
            others = [pair for pair in valid.query if pair[0] != name]
            for bad in (*self._awkward(), *self._some(values.BYTES)):
                yield f"query {name} = {bad!r:.60}", valid._replace(query=[*others, (name, bad)])
        for bad in self._some(values.BYTES):
            yield f"query {bad!r:.60} = 1", valid._replace(query=[*valid.query, (bad, "1")])
        for name in self._some(names):
            for count in (2, 99, 101):
                yield f"query {name} {count} times", valid._replace(query=[(name, "1")] * count)

    def headers(self, valid, names):
        pairs = [(name, bad) for name in names for bad in values.BYTES]
        pairs += [("OpenStack-API-Version", bad) for bad in values.VERSIONS]
        for name, bad in self._some(pairs, len(names)):
            headers = valid.headers | {name: bad.decode("latin-1")}
            yield f"header {name} = {bad!r:.60}", valid._replace(headers=headers)

    def versions(self, valid, served):
        for version in self._some(served):
            yield f"microversion 2.{version}", valid._replace(version=version)

    def documents(self, valid):
        text = json.dumps(valid.body)
        whole = [text.encode(name) for name in ("utf-16", "utf-16-be", "utf-32", "utf-8-sig")]
        whole += [(text * 2).encode(), text[:-1].encode(), text.replace('"', "'").encode()]
        whole += [b"", b" ", b"\x1f\x8b\x08", b"<a/>", b"a=b", b" " * 2**20 + text.encode()]
        for bad in self._some(whole):
            yield f"body = {bad!r:.60}", valid._replace(body=bad)

    def fields(self, valid, schema):
        for where, part, good, holding in _places(valid.body, schema):

            def with_(value, holding=holding):
                inside = value if isinstance(value, Raw) else json.dumps(value).encode()
                outside = json.dumps(holding(_HOLE)).encode()
                return valid._replace(body=outside.replace(f'"{_HOLE}"'.encode(), inside))

            for bad in (*values.extremes(part), *self._some(values.JSON, 2)):
                yield f"{where} = {bad!r:.60}", with_(bad)
            if isinstance(good, dict):
                for what, bad in self._objects(good, part):
                    yield f"{where} {what}", with_(bad)

    def _objects(self, good, schema):
        keys = self._some(values.TEXTS)
        if "propertyNames" in schema:
            keys += values.extremes(schema["propertyNames"])
            yield "with keys that a collation confuses", dict.fromkeys(("e", "E", "é", "e "), "a")
        for key in keys:
            yield f"with the key {key!r:.60}", good | {key: "a"}
        for key in self._some(list(good)):
            yield f"without {key}", {name: good[name] for name in good if name != key}
            again = f", {json.dumps(key)}: {json.dumps(self._random.choice(values.TEXTS))}}}"
            yield f"with {key} twice", Raw((json.dumps(good)[:-1] + again).encode())

    def _awkward(self, more=()):
        return self._random.sample([*values.AWKWARD, *more], 2 + len(more) + min(self._share, 3))

    def _some(self, choices, times=1):
        return self._random.sample(choices, min(len(choices), self._share * times))


def _places(good, schema, where="body", holding=lambda value: value):
    """Every place that the example or its schema has, with a function that fills it."""
    for branch in (*schema.get("oneOf", ()), *schema.get("anyOf", ())):
        yield from _places(values.example(branch), branch, where, holding)
    yield where, schema, good, holding
    if isinstance(good, dict) or "object" in values.kinds(schema):
        good = good if isinstance(good, dict) else values.example(schema | {"type": "object"})
        other = schema.get("additionalProperties")
        named = dict.fromkeys(good or "k", other) if isinstance(other, dict) else {}
        for key, part in ({key: {} for key in good} | named | schema.get("properties", {})).items():
            inner = good[key] if key in good else values.example(part)
            yield from _places(
                inner, part, f"{where}.{key}", lambda v, key=key: holding(good | {key: v})
            )
    elif isinstance(good, list) or "array" in values.kinds(schema):
        part = schema.get("items", {})
        inner = good[0] if good and isinstance(good, list) else values.example(part)
        yield from _places(inner, part, f"{where}[0]", lambda v: holding([v]))
