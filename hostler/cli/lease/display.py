"""Leases, for people."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from rich.cells import cell_len
from rich.text import Text

from hostler.cli.lookup import Item
from hostler.cli.output import Terminal, counted
from hostler.model.text.times import spell_duration
from hostler.runtime.text import one_line

DAY = 86_400


def seconds_of(iso: str) -> float:
    return datetime.fromisoformat(iso).timestamp()


def spell_moment(seconds: float, now: float | None = None) -> str:
    """Without its date, if that is the date of `now`."""
    today = now is not None and seconds // DAY == now // DAY
    return datetime.fromtimestamp(seconds, UTC).strftime("%T" if today else "%F %T")


_WAITING = ("queued", "suspended", "reserved")
_HEADLINES = {
    "pending": "is waiting for a scheduler",
    "vacating": "is making way for a reservation",
    "ended": "has ended",
    "refused": "was refused",
    "failed": "has failed",
}
_COLOURS = {
    "running": "green",
    "reserved": "blue",
    "ended": "dim",
    "cancelled": "dim",
    "refused": "red",
    "failed": "red",
}


def state_of(lease: Item) -> Text:
    if lease["at_risk"]:
        return Text("at risk", "red")
    return Text(one_line(lease["state"]), _COLOURS.get(lease["state"], "yellow"))


def padded(text: str, width: int) -> str:
    return text + " " * (width - cell_len(text))


def show_list(
    terminal: Terminal, leases: Sequence[Item], now: float, *, with_projects: bool
) -> None:
    if not leases:
        terminal.print("There are no leases.")
        return
    titles = ["Name", "State", "VMs", "Place", "Start (UTC)", "End", "ID", "Project"]
    rows = [_row(lease, now) for lease in leases]
    # Laid out by hand: a rich Table takes seconds over thousands of rows.
    widths = [max(map(cell_len, column)) for column in zip(titles, *rows, strict=True)]
    widths = widths if with_projects else widths[:-1]
    terminal.print("  ".join(map(padded, titles, widths)).rstrip(), style="bold", soft_wrap=True)
    for lease, row in zip(leases, rows, strict=True):
        name, state, *rest = map(padded, row, widths)
        line = Text.assemble(name, "  ", (state, state_of(lease).style), "  ", "  ".join(rest))
        terminal.print(line, soft_wrap=True)
    if any(_is_estimate(lease) for lease in leases):
        terminal.print("~ marks an estimate.", style="dim")


def show_headline(terminal: Terminal, lease: Item) -> None:
    what = _HEADLINES.get(lease["state"], f"is {lease['state']}")
    if lease["at_risk"]:
        what += ", but at risk"
    if lease["position"]:
        what += f", number {lease['position']:,} in line"
    headline = one_line(f"Lease {lease['name']} {what}.")
    terminal.print(headline, style=f"bold {state_of(lease).style}")


def show_lease(terminal: Terminal, lease: Item) -> None:
    show_headline(terminal, lease)
    for sentence in dict.fromkeys([lease["reason"], lease["waits_for"]]):
        if sentence:
            terminal.print(one_line(sentence))
    for title, value in _facts(lease):
        terminal.print(one_line(f"  {title:15}{value}"), soft_wrap=True)


def _row(lease: Item, now: float) -> list[str]:
    def moment(iso: str | None, otherwise: str) -> str:
        mark = "~" if _is_estimate(lease) else ""
        return mark + spell_moment(seconds_of(iso), now) if iso else otherwise

    if lease["closed_at"]:
        start, end = moment(lease["started_at"], "-"), moment(lease["closed_at"], "-")
    else:
        no_end = "unknown" if lease["duration"] else "none"
        if lease["state"] in _WAITING:
            start, end = (
                moment(_next_start(lease), "unknown"),
                moment(lease["expected_end"], no_end),
            )
        else:
            start, end = moment(lease["started_at"], "unknown"), moment(lease["ends_at"], no_end)
    count, place = str(lease["count"]), str(lease["position"] or "-")
    name, state = one_line(lease["name"]), state_of(lease).plain
    return [name, state, count, place, start, end, lease["id"], one_line(lease["project_id"])]


def _facts(lease: Item) -> Iterator[tuple[str, str]]:
    size = lease["resources"]
    yield "ID", lease["id"]
    yield "Kind", lease["kind"] + (", preemptible" if lease["preemptible"] else "")
    yield (
        "Size",
        f"{lease['count']:,} x ({size['cpu']:g} CPU, {counted(size['vcpus'], 'vCPU')}, "
        f"{size['memory_mb']:,} MiB, {size['disk_gb']:,} GiB of disk)",
    )
    yield "Duration", spell_duration(lease["duration"]) if lease["duration"] else "unlimited"
    moments = {"Submitted": lease["created_at"], "Started": lease["started_at"]}
    if lease["closed_at"]:
        moments["Closed"] = lease["closed_at"]
    elif lease["state"] in _WAITING:
        titles = ("Expected start", "Expected end") if _is_estimate(lease) else ("Starts", "Ends")
        moments |= zip(titles, (_next_start(lease), lease["expected_end"]), strict=True)
    else:
        moments |= {"Makes way": lease["preempted_at"], "Ends": lease["ends_at"]}
    for title, iso in moments.items():
        if iso:
            yield title, f"{spell_moment(seconds_of(iso))} UTC"
    if lease["preemptions"]:
        yield "Preempted", counted(lease["preemptions"], "time")
    for number, server_id in enumerate(lease["servers"]):
        yield "" if number else "Servers", server_id


def _next_start(lease: Item) -> str | None:
    start: str | None = lease["start"] if lease["state"] == "reserved" else lease["expected_start"]
    return start


def _is_estimate(lease: Item) -> bool:
    return bool(lease["position"] and lease["expected_start"] and not lease["firm"])
