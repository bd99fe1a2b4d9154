"""From a template's file to a decision on its lease."""

import sys
import time
from collections.abc import Sequence
from pathlib import Path

from hostler import templates
from hostler.cli import Json
from hostler.cli.client import Client, Refused
from hostler.cli.lookup import usable_images
from hostler.model.errors import Invalid, Unavailable
from hostler.runtime.files import explained

_DECISION_TIMEOUT, _POLL_SECONDS = 60, 1


def read_template(file: str) -> templates.Template:
    name = "standard input" if file == "-" else file
    with explained(f"cannot read {name}"):
        # One byte more is enough for the parser to refuse it.
        if file == "-":
            data = sys.stdin.buffer.read(templates.MOST_BYTES + 1)
        else:
            with Path(file).open("rb") as stream:
                data = stream.read(templates.MOST_BYTES + 1)
    try:
        return templates.parse(data)
    except Invalid as error:
        raise Invalid(f"{name}: {error}") from None


def prepare(
    client: Client,
    template: templates.Template,
    image: str | None,
    name: str,
    networks: Sequence[str] = (),
) -> tuple[Json, list[str]]:
    """The lease to ask this cloud for, and a warning for each thing that it leaves out."""
    images = usable_images(client)
    return templates.lease_request(template, images, client.networks(), image, name, networks)


def submit(client: Client, request: Json) -> tuple[Json | None, str | None]:
    """The lease if it was accepted, or else the reason."""
    try:
        lease = client.compute("POST", "/leases", {"lease": request})["lease"]
    except Refused as refusal:
        over_quota = refusal.status == 403 and refusal.reason.startswith("Quota exceeded")
        if refusal.status != 409 and not over_quota:
            raise
        return None, refusal.reason
    lease = _decided(client, lease)
    if lease["state"] in ("refused", "failed"):
        return None, lease["reason"]
    return lease, None


def _decided(client: Client, lease: Json) -> Json:
    deadline = time.monotonic() + _DECISION_TIMEOUT
    while lease["state"] == "pending":
        if time.monotonic() >= deadline:
            raise Unavailable(
                f"no scheduler has decided on lease {lease['id']}; it stands until you cancel it"
            )
        time.sleep(_POLL_SECONDS)
        lease = client.compute("GET", f"/leases/{lease['id']}")["lease"]
    return lease
