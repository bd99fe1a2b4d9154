"""What is put in the place of a good value."""

WIDE = "\U0001f600"  # four bytes in UTF-8


class Raw(bytes):
    """JSON text that no encoder would write."""


NUMBERS = [
    0,
    -1,
    -2,
    2**15,
    2**31 - 1,
    2**31,
    -(2**31) - 1,
    2**53,
    2**63 - 1,
    2**63,
    2**64,
    10**400,
]
TEXTS = [
    *("", " ", " a ", "a\n", "\r\nX: y", "\x1b[2J", "\x7f", "\x85", "\0", "a\0b"),
    *("é", "İß", WIDE, "\u202e", "\ufeff", "\uffff", "²", "٣", "\ud800", "a\udfff"),
    *("%", "%s %(a)s", "{0} {a}", "_", "\\", "'", '"', "<a>&b;", "[", "(a+)+$", ".*" * 9, "*"),
    *(".", "..", "../a", "/", ":", "a:b:c", "::", ",", "a,,b", "=", "in:", "gt:", 'in:"'),
    *("null", "None", "true", "NaN", "inf", "1e999", "1.5", "0x10", "1_0", "+1", "9" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "gt:0001-01-01T00:00:00+23:59"),
    *("fe80::1%a", "0.0.0.0", "00000000-0000-0000-0000-000000000000", "F" * 32),
    *(letter * length for letter in ("a", WIDE) for length in (37, 65, 255, 256)),
    *map(str, NUMBERS),
]
# In a path, a query or a header.
BYTES = [
    *(text.encode(errors="surrogatepass") for text in TEXTS),
    *(b"\xff", b"\xc0\x80", b"caf\xe9", WIDE.encode()[:3], b"a" * 7000),
]
# In a body.
JSON = [
    *TEXTS,
    *NUMBERS,
    *(None, True, False, 1.0, 0.5, -0.0, 1e308, 5e-324, "a" * 70_000),
    *([], [[]], [None], [1], ["a", "a"], [{}], ["a"] * 2000),
    *({}, {"": ""}, {"a": None}, {"a": {"b": []}}, {"a": 1}),
    *map(Raw, (b"NaN", b"Infinity", b"-Infinity", b"1e999", b"1e3", b"01", b"9" * 5000, b"")),
    *map(Raw, (b'"\xff"', b'"\xed\xa0\x80"', b'"\0"', b'"\\x"', b'{"a": 1, "a": []}')),
    *(Raw(b"[" * depth + b"]" * depth) for depth in (12, 17, 900, 100_000)),
    *(Raw(b'{"a":' * depth + b"1" + b"}" * depth) for depth in (12, 17, 20_000)),
]
VERSIONS = [
    *(
        b"compute " + text
        for text in (b"", b"2", b"2.", b"2.0", b"2.01", b"3.1", b"2.1.1", b"2.-1")
    ),
    *(b"compute 2." + b"9" * 5000, "compute 2.٣".encode(), b"compute 2.1,compute x", b",", b"\xff"),
]

# Databases differ over these: in what they store, in range, and in what they take to be equal.
AWKWARD = ["a\0b", WIDE, "a" * 256, str(2**31), str(2**63)]


def example(schema):
    """A value that probably suits the schema."""
    if "enum" in schema:
        return schema["enum"][0]
    kind = kinds(schema)[0]
    if kind == "object":
        properties = schema.get("properties", {})
        return {name: example(properties.get(name, {})) for name in schema.get("required", ())}
    if kind == "array":
        return [example(schema.get("items", {}))] * schema.get("minItems", 0)
    return {"string": "a", "boolean": True, "null": None}.get(kind, schema.get("minimum", 1))


def extremes(schema):
    """Values that only just suit the schema, and so reach the database."""
    found = [schema[bound] for bound in ("minimum", "maximum") if bound in schema]
    if "integer" in kinds(schema):
        found += [1.0] if "maximum" in schema else [1.0, 2**63]
    if "string" in kinds(schema) and "enum" not in schema and "maximum" not in schema:
        found += [letter * schema.get("maxLength", 70_000) for letter in ("a", WIDE)]
    if "maxItems" in schema:
        found.append([f"{WIDE}{n}" for n in range(schema["maxItems"])])
    if "maxProperties" in schema:
        found.append({f"k{n}": WIDE * 60 for n in range(schema["maxProperties"])})
    return found


def kinds(schema):
    kind = schema.get("type", "string")
    return kind if isinstance(kind, list) else [kind]
