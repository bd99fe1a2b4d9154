"""Why the hosts may not do what the resources say."""

from conductor.networking.reach.rows import Rows
from conductor.networking.reach.trail import Outcome, Trail, named, unknown


def add(rows: Rows, trail: Trail) -> None:
    """Ends a trail as unknown, if its outcome may not hold yet, or any more."""
    if trail.outcome is Outcome.PASSES:
        ids = [hop.id for hop in trail.hops if hop.kind == "server"]
        if server := rows.first_with_host_down(ids):
            message = f"The host of {named(server)} is down, so its guest may not be running."
            trail.stopped(unknown("host-down", server, message))
    if trail.outcome is Outcome.UNKNOWN or trail.hops[-1].code in ("not-running", "no-address"):
        return
    if pending := rows.first_pending():
        resource, why = pending
        message = f"That holds only once the last change of {named(resource)} is in force: {why}."
        trail.stopped(unknown("pending", resource, f"{message} Ask again."))
