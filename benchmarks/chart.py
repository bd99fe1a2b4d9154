"""A small SVG bar chart of Hostler beside its peers."""

from collections.abc import Sequence
from html import escape

from benchmarks.load.rows import AS_NOVA_IS, LATENCY, RATE
from benchmarks.results import Results
from benchmarks.table import amount

PANELS = {RATE: "more is better", LATENCY: "less is better"}
WIDTH, MARGIN, BARS_START, LONGEST_BAR, ROW = 720, 16, 260, 370, 26
OURS, THEIRS, INK = "#1f6feb", "#8c959f", "#1f2328"


def chart(ours: Results, peers: Sequence[Results]) -> str:
    shapes, y = [], 0
    for name, hint in PANELS.items():
        bars = [
            (run.label + setting, figure, OURS if run is ours else THEIRS)
            for run in (ours, *peers)
            for setting in ("", AS_NOVA_IS)
            if (figure := run.find(name + setting))
        ]
        if not bars:
            continue
        y += ROW + 4
        shapes.append(_text(MARGIN, y, f"{name} ({hint})", weight="bold"))
        most = max(figure.value for _, figure, _ in bars)
        for label, figure, colour in bars:
            y += ROW
            length = max(1, round(LONGEST_BAR * figure.value / most))
            shapes += [
                _text(MARGIN, y, label),
                f'<rect x="{BARS_START}" y="{y - 14}" width="{length}" height="18" '
                f'fill="{colour}"/>',
                _text(BARS_START + length + 6, y, amount(figure)),
            ]
        y += MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{y}" '
            f'font-family="sans-serif" font-size="13" fill="{INK}">',
            '<rect width="100%" height="100%" fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def _text(x: int, y: int, words: str, weight: str = "normal") -> str:
    return f'<text x="{x}" y="{y}" font-weight="{weight}">{escape(words)}</text>'
