"""`hostler reach`: whether traffic would pass, and what decides."""

import argparse
from ipaddress import ip_address
from itertools import groupby

from hostler.cli import Json, lookup
from hostler.cli.client import Client
from hostler.cli.output import Terminal, add_json_argument, print_json
from hostler.model.errors import ConfigError

# The verb of the headline, the mark of a hop, their colour, and the exit status.
_OUTCOMES = {
    "passes": ("can reach", "ok", "green", 0),
    "blocked": ("cannot reach", "no", "red", 1),
    "unknown": ("may or may not reach", "? ", "yellow", 3),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It sends no packet. Exit status: 0 if nothing in the cloud stops the traffic; 1 if "
        "something does; 2 on an error; 3 if that cannot be told."
    )
    parser.add_argument("source", metavar="SOURCE", help="a server by name or id, or an address")
    parser.add_argument("target", metavar="TARGET", help="a server by name or id, or an address")
    parser.add_argument("port", nargs="?", type=int, metavar="PORT", help="for tcp and udp")
    parser.add_argument(
        "--protocol", choices=("tcp", "udp", "icmp"), default="tcp", help="default tcp; icmp pings"
    )
    add_json_argument(parser)


def run(args: argparse.Namespace) -> int:
    if (args.port is None) != (args.protocol == "icmp"):
        raise ConfigError("give a PORT for tcp or udp, or --protocol icmp and no PORT")
    with Client.from_environment() as client:
        body = {
            "source": _end(client, args.source),
            "target": _end(client, args.target),
            "protocol": args.protocol,
        } | ({} if args.port is None else {"port": args.port})
        answer = client.compute("POST", "/hostler/reach", body)
    if args.json:
        print_json(answer)
    else:
        show(Terminal(), answer)
    return _OUTCOMES[answer["outcome"]][-1]


def _end(client: Client, given: str) -> str:
    try:
        ip_address(given)
    except ValueError:
        return lookup.server_id(client, given)
    return given


def show(terminal: Terminal, answer: Json) -> None:
    verb, _, colour, _ = _OUTCOMES[answer["outcome"]]
    source, target = answer["source"]["name"], answer["target"]["name"]
    if answer["address"] not in (None, target):
        target += f" at {answer['address']}"
    port = answer["port"]
    service = f"on {answer['protocol'].upper()} port {port}" if port else "with a ping"
    limit = ", as far as the cloud goes" if answer["goes_outside"] and colour == "green" else ""
    terminal.say(f"{source} {verb} {target} {service}{limit}.", f"bold {colour}")
    for is_reply, hops in groupby(answer["hops"], key=lambda hop: hop["is_reply"]):
        _heading(terminal, "The way back" if is_reply else "The way there")
        for hop in hops:
            _, mark, colour, _ = _OUTCOMES[hop["outcome"]]
            terminal.show("  ", (mark, colour), "  ", hop["message"])
    if answer["fix"]:
        _heading(terminal, "To get past that")
        terminal.show("  ", answer["fix"])
    if answer["other_addresses"]:
        _heading(terminal, "Its other addresses")
    for other in answer["other_addresses"]:
        _, mark, colour, _ = _OUTCOMES[other["outcome"]]
        why = "" if other["outcome"] == "passes" else f": {other['message']}"
        terminal.show("  ", (mark, colour), "  ", other["address"], why)
    if answer["assumptions"]:
        _heading(terminal, "This assumes")
    for sentence in answer["assumptions"]:
        terminal.show("  ", sentence)


def _heading(terminal: Terminal, text: str) -> None:
    terminal.print()
    terminal.say(text, "bold")
