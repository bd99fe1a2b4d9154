"""Judging a run. Tempest itself is content when tests skip, or when a pattern matches none."""

import re


def expected_counts(include_list):
    lines = (line.partition("#") for line in include_list.splitlines())
    return {pattern.strip(): int(count) for pattern, _, count in lines if pattern.strip()}


def faults(statuses, expected):
    """`statuses` holds each test's subunit status by its ID."""
    found = [f"{status}: {test}" for test, status in statuses.items() if status != "success"]
    passed = [test for test, status in statuses.items() if status == "success"]
    for pattern, count in expected.items():
        matched = sum(bool(re.search(pattern, test)) for test in passed)
        if matched != count:
            found.append(f"{matched} tests passed, and {count} should: {pattern}")
    return found
