"""What must hold of rescues and passwords, once all has settled."""


def rescues_are_as_shown(world):
    for server_id, host, state, rescue in world.rows(
        "SELECT id, host, state, rescue FROM servers WHERE host IS NOT NULL ORDER BY id"
    ):
        rescued = server_id in world.hypervisors[host].rescued
        if rescued and not rescue:
            yield f"{server_id} is {state}, and boots from a rescue disk"
        certain = '"certain":true' in (rescue or "")
        if certain and not rescued:
            yield f"{server_id} is said to be in rescue mode, and boots from its own disk"
        if (state == "rescued") != bool(rescue) and state not in ("error", "suspended"):
            yield f"{server_id} is {state}, with the rescue {rescue}"


def no_password_is_kept(world):
    for (server_id,) in world.rows(
        "SELECT id FROM servers WHERE admin_pass IS NOT NULL AND state != 'building'"
    ):
        yield f"the ledger still has the password of {server_id}"
