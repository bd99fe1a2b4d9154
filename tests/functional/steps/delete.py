SIZE = "2c/4G"


def assert_nothing_is_left(cloud, user):
    assert cloud.all_settled() == []
    assert (cloud.claims(), cloud.guests(), user.usage()) == ({}, {}, (0, 0, 0))
    # A late message would have come before these are built.
    fillers = [user.boot(SIZE) for _ in cloud.fleet()]
    assert cloud.guests() == {server.host: [server.id] for server in fillers}
