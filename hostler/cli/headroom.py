"""The lines of `hostler fleet` that say whether a host or a rack could be lost."""

from typing import Any

from rich.text import Text

from hostler.cli.client import Client, Refused
from hostler.cli.output import Terminal, counted
from hostler.runtime.text import one_line

_MOST_SHOWN = 3

Json = dict[str, Any]


def ask(client: Client) -> Json:
    """With an `error` alone if the cloud cannot tell, since the hosts are still worth showing."""
    try:
        answer: Json = client.compute("GET", "/hostler/headroom")
    except Refused as error:
        return {"error": error.reason}
    return answer


def show(terminal: Terminal, headroom: Json) -> None:
    if "error" in headroom:
        said = f"Headroom is unknown. {one_line(headroom['error'])}"
        terminal.print(Text(said), style="yellow", soft_wrap=True)
        return
    for noun in ("host", "rack"):
        margin = headroom[f"{noun}s"]
        if not margin["total"]:
            continue
        style = {True: "green", False: "red", None: "yellow"}[margin["could_lose_any"]]
        verdict = f"Could lose any one {noun}: {_verdict(margin, noun)}"
        terminal.print(Text(verdict), style=style, soft_wrap=True)
        for loss in margin["losses"][:_MOST_SHOWN]:
            stranded = f"{loss['stranded']} of {counted(loss['servers'], 'server')} stranded"
            line = one_line(f"{loss['name']}, {stranded}. {loss['reason']}")
            terminal.print(Text(f"  {line}"), soft_wrap=True)
            if others := loss.get("bookings", [])[1:]:
                names = ", ".join(f"{each['name']} ({each['lease_id']})" for each in others)
                terminal.print(Text(f"    It would also break {one_line(names)}."), soft_wrap=True)
    if count := headroom["hosts"]["servers_on_local_disks"]:
        said = f"That counts room only. Servers whose disks would be lost with a host: {count:,}."
        terminal.print(Text(said), soft_wrap=True)


def _verdict(margin: Json, noun: str) -> str:
    total, checked, failing = margin["total"], margin["checked"], margin["failing"]
    if checked == total:
        return f"no, {failing} of {counted(total, noun)} would strand servers" if failing else "yes"
    so_far = f"time ran out after {checked} of {counted(total, noun)}"
    if failing:
        return f"no, {failing} would strand servers; {so_far}"
    return f"unknown; {so_far}, of which none would strand a server"
