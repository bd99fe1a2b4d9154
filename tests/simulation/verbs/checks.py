"""What must hold of rescues, NICs and passwords, once all has settled."""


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


def every_nic_has_its_port(world):
    """A port may outlast its NIC, as when a detach fails, and never the other way round."""
    held = set(map(tuple, world.rows("SELECT server_id, id FROM ports")))
    for server_id, host in world.rows("SELECT id, host FROM servers WHERE host IS NOT NULL"):
        spec = world.hypervisors[host].specs.get(server_id)
        for nic in spec.nics if spec else ():
            if (server_id, nic.port_id) not in held:
                yield f"the guest of {server_id} has {nic.addresses}, and no port holds that"


def no_password_is_kept(world):
    for (server_id,) in world.rows(
        "SELECT id FROM servers WHERE admin_pass IS NOT NULL AND state != 'building'"
    ):
        yield f"the ledger still has the password of {server_id}"
