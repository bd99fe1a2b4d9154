"""The syntax of requirements and ranks. What they mean is tested with the scheduler."""

import subprocess
import sys

import pytest

from hostler.model.errors import Invalid
from hostler.model.text.expressions import parse_rank, parse_requirements, reads_host_names


@pytest.mark.parametrize(
    ("check", "text", "words"),
    [
        (parse_requirements, "FREE_CPU >= 1", "character 11: expected a number or a string"),
        (parse_requirements, "A = 1 && B = 2", "character 8: expected an attribute"),
        (parse_requirements, "(A = 1", "character 7: expected ), & or |, not the end"),
        (parse_requirements, "A < high", "character 5: expected a number, not 'high'"),
        (parse_requirements, 'FREE_CPU = "1*"', "character 12: expected a number"),
        (parse_requirements, '"VMS[ID=1]" = 1', "character 1: expected an attribute's name"),
        (parse_requirements, "A = 1 \x1b[2J", r"not '\x1b[2J'"),
        (parse_requirements, "!" * 4000 + "A = 1", "at most 200 terms"),
        (parse_requirements, "A = " + "x" * 4093, "at most 4,096 characters"),
        (parse_rank, "__import__('os')", "rank, at character 11: expected +, -, * or /"),
        (parse_rank, "2 ** 3", "character 4: expected an attribute, a number"),
        (parse_rank, "(" * 4096, "character 4097"),
    ],
    ids=range(12),
)
def test_a_mistake_is_named_with_its_place(check, text, words):
    with pytest.raises(Invalid) as caught:
        check(text)
    assert words in str(caught.value)


def test_a_hosts_name_is_found_by_any_spelling_and_at_any_depth():
    for text in (
        "name = a",
        'A = 1 | !("/HOST/HOSTNAME" != b)',
        "(" * 2000 + "NAME=a" + ")" * 2000,
    ):
        assert reads_host_names(text)
    assert not reads_host_names("RACK = NAME")
    assert not reads_host_names("")


def test_importing_the_grammars_does_not_load_lark():
    program = "import sys, hostler.templates; print('lark' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
