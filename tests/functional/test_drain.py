"""`hostler drain` on a cloud that is in use."""

import pytest

from tests.support.waiting import until


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="8c/8G", b="4c/4G")
def test_a_drain_says_beforehand_what_cannot_move(cloud):
    a, b = cloud.host("a"), cloud.host("b")
    with cloud.only(a):
        large, small = cloud.member.boot("6c/6G").id, cloud.member.boot().id

    done = cloud.command("drain", a)

    beforehand, _, afterwards = done.stdout.partition("Moved ")
    assert (done.returncode, done.stderr) == (1, "")
    assert large in beforehand.partition("Cannot move")[2] and "needs 6" in beforehand
    assert "with 1 server left: 1 move made" in afterwards
    assert cloud.guests() == {a: [large], b: [small]}


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="4c/4G", b="4c/4G")
def test_a_drain_loses_disks_only_if_told_to_and_the_owner_sees_it(cloud):
    a, b = cloud.host("a"), cloud.host("b")
    with cloud.only(a):
        server = cloud.member.boot().id
    cloud.update_service(a, forced_down=True)

    kept = cloud.command("drain", a)
    assert (kept.returncode, cloud.server(server).host) == (1, a)
    assert "still reports" in kept.stdout and "--lose-disks" in kept.stdout

    lost = cloud.command("drain", a, "--lose-disks")
    assert (lost.returncode, cloud.server(server).host) == (0, b)
    history = cloud.member.compute("GET", f"/servers/{server}/os-instance-actions")
    latest = history["instanceActions"][0]
    assert latest["action"] == "disks_replaced" and "data on them is lost" in latest["message"]
    cloud.update_service(a, forced_down=False)
    until(lambda: cloud.guests() == {b: [server]}, cloud.guests)


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="4c/4G", b="2c/2G")
def test_a_drain_that_breaks_a_reservation_names_it_and_fails(cloud):
    server = cloud.member.create("3c/3G", hints={"start": "+01:00:00", "duration": "60"})

    def reserved():
        leases = cloud.member.compute("GET", "/leases")["leases"]
        return [lease["id"] for lease in leases if lease["state"] == "reserved"]

    until(reserved, "the reservation")
    for flags in (["--dry-run"], []):
        done = cloud.command("drain", cloud.host("a"), *flags)
        assert (done.returncode, reserved()[0] in done.stdout) == (1, True), done
    assert "with 1 reservation at risk" in done.stdout
    cloud.member.remove(server)
