LIVE = {"host": None, "block_migration": "auto"}


def boot_on(cloud, label, size="1c/1G", **fields):
    with cloud.only(cloud.host(label)):
        server = cloud.member.boot(size, **fields)
    assert server.status == "ACTIVE"
    return server.id


def moved(cloud, server_id, action, arguments=None):
    """Its status and host once the action has run its course."""
    cloud.admin.act(server_id, action, arguments)
    server = cloud.settled(server_id)
    return server.status, server.host


def ending(cloud, server_id):
    return cloud.moves(server_id)[0]["status"]


def claimed(cloud, label):
    figures = cloud.fleet()[cloud.host(label)]["claimed"]
    return figures["vcpus"], figures["memory_mb"]
