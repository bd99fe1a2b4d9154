"""`[cell.NAME]` sections. A cell is a broker with its agents."""

from oslo_config.cfg import ConfigOpts, Opt

from hostler.conf import types

PREFIX = "cell."
MAX_CELLS = 64

OPTIONS = [
    Opt(
        "transport_url",
        types.URL,
        secret=True,
        help="The broker of this cell's agents, written as in [DEFAULT]. Required.",
    ),
]


def declared_cells(conf: ConfigOpts) -> dict[str, str]:
    """Each one's URL, by its name. The default cell is not among them."""
    sections = sorted(section for section in conf if section.startswith(PREFIX))
    return {section.removeprefix(PREFIX): conf[section].transport_url for section in sections}
