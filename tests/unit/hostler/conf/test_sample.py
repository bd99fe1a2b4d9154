import re
from pathlib import Path

from hostler.conf import defaults, load, sample
from hostler.conf.options import SECTIONS

SAMPLE = Path(__file__).parents[4] / "etc/hostler.conf.sample"


def test_the_sample_is_current():
    assert SAMPLE.read_text() == sample.render(), (
        "run: python -m hostler.conf.sample > etc/hostler.conf.sample"
    )


def test_it_has_every_option_and_shows_true_defaults(tmp_path):
    text = sample.render()
    path = tmp_path / "all.conf"
    path.write_text(re.sub(r"(?m)^#(?=\[|\w+ = .)", "", text))
    # A cell has no default for its broker, so the sample's cannot stand as it is.
    path.write_text(
        path.read_text().replace("[cell.NAME]", "[cell.NAME]\ntransport_url = redis://c")
    )
    loaded, usual = load("test", [f"--config-file={path}"]), defaults()
    for section, options in SECTIONS.items():
        given, default = (c if section == "DEFAULT" else c[section] for c in (loaded, usual))
        shown = text.partition(f"\n[{section}]\n")[2].partition("\n[")[0]
        for option in options:
            assert f"\n#{option.dest} =" in shown
            assert given[option.dest] == default[option.dest], option.dest
