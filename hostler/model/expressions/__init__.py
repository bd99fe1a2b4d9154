"""Requirements and ranks: OpenNebula's expressions over a host's attributes.

They are parsed into trees of plain values, which the scheduler walks. Nothing is executed.
"""

from hostler.model.expressions.attributes import Text
from hostler.model.expressions.parsing import MOST_CHARACTERS, parse_rank, parse_requirements
from hostler.model.expressions.trees import attributes_in

__all__ = ["MOST_CHARACTERS", "check_rank", "check_requirements", "reads_host_names"]


def check_requirements(text: str) -> None:
    """Raises `Invalid`."""
    parse_requirements(text)


def check_rank(text: str) -> None:
    """Raises `Invalid`."""
    parse_rank(text)


def reads_host_names(requirements: str, rank: str = "") -> bool:
    """Whoever may do that can choose a host, and can learn the hosts' names by trial."""
    trees = parse_requirements(requirements), parse_rank(rank)
    return any(Text.NAME in attributes_in(tree) for tree in trees)
