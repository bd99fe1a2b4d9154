"""The table of verdicts in docs/user/flavors.md says what the code does."""

import re
from pathlib import Path

import pytest

from hostler.model.specs import vocabulary
from hostler.model.specs.vocabulary import NoTerm

PAGE = Path(__file__).parents[5] / "docs/user/flavors.md"
COLUMNS = [
    pytest.param(0, vocabulary.of_spec, vocabulary.SPECS, id="specs"),
    pytest.param(1, vocabulary.of_property, vocabulary.PROPERTIES, id="properties"),
]


def spelt_out(pattern):
    if not (braces := re.search(r"\{(.*?)\}", pattern)):
        return [pattern.replace(".N", ".0").replace("ATTRIBUTE", "host")]
    choices = (pattern.replace(braces[0], each, 1) for each in braces[1].split(","))
    return [key for choice in choices for key in spelt_out(choice)]


def documented(column):
    table = PAGE.read_text().partition("| Extra specs | Image properties |")[2].split("\n\n")[0]
    rows = [line.split("|")[1:] for line in table.splitlines()[2:]]
    return [
        (key, row[2].strip())
        for row in rows
        for pattern in re.findall(r"`(.+?)`", row[column])
        for key in spelt_out(pattern)
    ]


def verdict(term):
    if isinstance(term, NoTerm):
        return "Note" if term is NoTerm.FOREIGN else "Refused"
    if term.family == vocabulary.UNSERVED or term.name == "kernel_id":
        return "Refused"
    return "Note" if term.family == vocabulary.NOTE else "Honoured"


@pytest.mark.parametrize(("column", "term_of", "known"), COLUMNS)
def test_each_key_has_one_verdict_and_it_is_true(column, term_of, known):
    listed = documented(column)
    assert listed == [(key, verdict(term_of(key))) for key, _ in listed]
    assert len(dict(listed)) == len(listed)
    assert {re.sub(r"\.\d+$", ".0", key) for key in known} - dict(listed).keys() == set()
