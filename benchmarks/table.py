"""Figures as a Markdown table, aligned so that it also reads well in a terminal."""

from collections.abc import Iterable, Sequence

from benchmarks.figures import Figure, Target


def table(figures: Iterable[Figure]) -> str:
    rows = [(f.name, amount(f), _range(f.passes), verdict(f.value, f.target)) for f in figures]
    return markdown(("Measure", "Median", "Range", "Target"), rows)


def markdown(headings: Sequence[str], body: Iterable[Sequence[str]]) -> str:
    rows = [headings, *body]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(figure: Figure) -> str:
    gap = "" if figure.unit.startswith("%") else " "
    return f"{number(figure.value)}{gap}{figure.unit}".strip()


def verdict(value: float, target: Target | None) -> str:
    if target is None:
        return ""
    bounds = (("≥", target.at_least), ("≤", target.at_most))
    wanted = ", ".join(f"{sign} {number(bound)}" for sign, bound in bounds if bound is not None)
    return f"{wanted}: {'met' if target.met_by(value) else '**missed**'}"


def _range(passes: Sequence[float]) -> str:
    return f"{number(min(passes))} to {number(max(passes))}" if len(set(passes)) > 1 else ""
