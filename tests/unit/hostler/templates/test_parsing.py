"""The grammar of templates."""

from random import Random

import pytest

from hostler.model.errors import Invalid
from hostler.templates import MOST_BYTES, lease_request, parse

SAMPLE = """\
# A comment with "a quote, [ and =
Name = "web #1"
EMPTY =
KERNEL=/boot/vmlinuz-6.1 CPU=.5 MEMORY=64
DISK = [ image = "base",  # the first
  #size = 1,
  TARGET = , SIZE = 2 ]
DISK = [ ]
RAW = [ DATA = "<a b=\\"c\\">
</a>\\n", IP = "$NIC[IP, NETWORK=\\"x\\"]" ]"""
EXPECTED = [
    ("NAME", "web #1"),
    ("EMPTY", ""),
    ("KERNEL", "/boot/vmlinuz-6.1"),
    ("CPU", ".5"),
    ("MEMORY", "64"),
    ("DISK", [("IMAGE", "base"), ("TARGET", ""), ("SIZE", "2")]),
    ("DISK", []),
    ("RAW", [("DATA", '<a b="c">\n</a>\\n'), ("IP", '$NIC[IP, NETWORK="x"]')]),
]


def plain(attributes):
    return [(a.name, a.value if isinstance(a.value, str) else plain(a.value)) for a in attributes]


SAVED = {
    "clean": SAMPLE.encode(),
    "bom": SAMPLE.encode("utf-8-sig"),
    "utf-16": SAMPLE.encode("utf-16"),
    "crlf": SAMPLE.replace("\n", "\r\n").encode(),
    "cr": SAMPLE.replace("\n", "\r").encode(),
    "case": SAMPLE.replace("DISK", "dIsk").encode(),
    "spaces": SAMPLE.replace(" = ", "\t =\u00a0 ").replace("=\n", "=  \n\n  ").encode(),
    "curly quotes": SAMPLE.replace('"base"', "\u201cbase\u201d").encode(),
}


@pytest.mark.parametrize("how", SAVED)
def test_a_template_reads_alike_however_it_was_saved(how):
    assert plain(parse(SAVED[how])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A = 1\r\nB = my vm", "line 2, column 8: expected NAME = value, not 'vm'"),
        ("\ufeffMEMORY 64", "line 1, column 1: expected NAME = value, not 'MEMORY'"),
        ("A = [ B = 1, ]", "line 1, column 14: expected KEY = value after the comma"),
        ("A = [ B = 1\n  C = 2 ]", "line 2, column 3: expected a comma or ]"),
        ("A = [ B = 1\n\n", "line 1, column 12: expected a comma or ], not the end"),
        ("A = [ B = [ C = 1 ] ]", "line 1, column 11: a vector cannot hold another"),
        ('A = "x\ny"\nB = "z\n', "line 3, column 5: this quote is never closed"),
        ("A == 1", "line 1, column 4: expected a value"),
        ("A = 1\0\0", "line 1: not UTF-8"),
        ("A = 1\n" * 1001, "A template may have at most 1,000 attributes"),
        ("#" * (MOST_BYTES + 1), "A template may have at most 256 KiB"),
    ],
    ids=range(11),
)
def test_a_mistake_is_named_with_its_place(text, message):
    with pytest.raises(Invalid) as caught:
        parse(text.encode())
    assert str(caught.value).startswith(message)


def test_a_damaged_template_is_read_or_refused_and_never_crashes():
    rng, refused = Random(0), 0
    for _ in range(300):
        data = bytearray(SAMPLE.encode())
        for _ in range(2):
            at = rng.randrange(len(data))
            data[at : at + rng.randrange(3)] = [rng.choice(b'=[],"#\\\n x\xff\x1b')]
        try:
            words = lease_request(parse(bytes(data)), [{"id": "1", "name": "base"}], [], "1")[1]
        except Invalid as error:
            words, refused = [str(error)], refused + 1
        assert "".join(words).isprintable()
    assert 0 < refused < 300
