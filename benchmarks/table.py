"""Figures as a Markdown table, aligned so that it also reads well in a terminal."""

from collections.abc import Iterable

from benchmarks.figures import Figure

HEADINGS = ("Measure", "Median", "Range", "Target")


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(figures: Iterable[Figure]) -> str:
    rows = [HEADINGS, *map(_row, figures)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _row(figure: Figure) -> tuple[str, str, str, str]:
    passes = figure.passes
    spread = f"{number(min(passes))} to {number(max(passes))}" if len(set(passes)) > 1 else ""
    return figure.name, f"{number(figure.value)} {figure.unit}".strip(), spread, _verdict(figure)


def _verdict(figure: Figure) -> str:
    if figure.target is None:
        return ""
    bounds = (("≥", figure.target.at_least), ("≤", figure.target.at_most))
    wanted = ", ".join(f"{sign} {number(bound)}" for sign, bound in bounds if bound is not None)
    return f"{wanted}: {'met' if figure.target.met_by(figure.value) else '**missed**'}"
