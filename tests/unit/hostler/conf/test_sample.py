import re
import subprocess
import sys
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


def test_the_standard_generator_writes_a_file_that_loads(tmp_path):
    generator = Path(sys.executable).with_name("oslo-config-generator")
    path = tmp_path / "made.conf"
    done = subprocess.run(
        [generator, "--namespace=hostler", f"--output-file={path}"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    text = path.read_text()
    assert "Warning" not in text
    assert all(f"\n#{option.dest} =" in text for each in SECTIONS.values() for option in each)
    assert load("test", [f"--config-file={path}"]).api.port == 8774


def test_the_module_prints_the_sample():
    command = [sys.executable, "-m", "hostler.conf.sample"]
    assert subprocess.check_output(command, text=True) == SAMPLE.read_text()
