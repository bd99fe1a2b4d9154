"""A guest's password reaches its config drive, and stays nowhere else."""

import gzip
import io
import json
from pathlib import Path

import pytest
import sqlalchemy as sa
from pycdlib.pycdlib import PyCdlib

from compute_agent.drivers.simulated import SimulatedDriver
from compute_agent.servers import config_drive
from hostler.auth import keys
from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from hostler.ledger import schema
from hostler.ledger.backup import dump

SECRET = "correct-horse-é"
IMAGE = next(iter(IMAGE_NAMES))


@pytest.fixture
def cloud(make_cloud):
    return make_cloud(hosts={"a": "4c/8G", "b": "4c/8G"})


@pytest.fixture
def given(monkeypatch, tmp_path):
    """The password on the last drive that each server was given."""
    found, define = {}, SimulatedDriver._define

    def with_a_drive(driver, server_id, generation, spec, running):
        assert SECRET not in repr(spec)
        config_drive.write(tmp_path / "drive", server_id, spec)
        iso, data = PyCdlib(), io.BytesIO()
        iso.open_fp(io.BytesIO((tmp_path / "drive").read_bytes()))
        iso.get_file_from_iso_fp(data, rr_path="/openstack/latest/meta_data.json")
        found[server_id] = json.loads(data.getvalue()).get("admin_pass")
        define(driver, server_id, generation, spec, running)

    monkeypatch.setattr(SimulatedDriver, "_define", with_a_drive)
    return found


def create(cloud, headers=None, hints=None, **fields):
    server = {
        "name": cloud.name_prefix,
        "flavorRef": cloud.plane.flavor("1c/1G"),
        "imageRef": IMAGE,
    }
    body = {"server": server | fields, "os:scheduler_hints": hints or {}}
    return cloud.member.client.post("/servers", body, headers=headers, expect=202).json["server"]


def sealed(cloud):
    column = schema.servers.c.admin_pass
    return cloud.read(lambda db: list(db.scalars(sa.select(column).where(column.is_not(None)))))


def all_rows(cloud):
    tables = schema.metadata.tables.values()
    return repr(cloud.read(lambda db: [db.execute(sa.select(t)).all() for t in tables]))


@pytest.mark.parametrize("fields", [{}, {"adminPass": SECRET}], ids=["generated", "given"])
def test_it_outlives_a_crash_and_a_second_attempt_and_is_then_gone(cloud, given, fields):
    for host in cloud.fleet():
        cloud.hypervisor(host).fail_builds(times=1)
    with cloud.network.dropping("perform"):
        server = create(cloud, {"Idempotency-Key": "k"}, **fields)
        cloud.settle()
    cloud.hypervisor(next(iter(cloud.fleet().keys() - cloud.claims().keys()))).mend()
    password, backup = server["adminPass"], io.BytesIO()
    assert password == fields.get("adminPass") or (not fields and len(password) == 16)
    (waiting,) = sealed(cloud)
    dump.save(cloud.ledger, backup)
    assert waiting.encode() not in gzip.decompress(backup.getvalue())
    assert password not in all_rows(cloud)

    cloud.restart("conductor")
    assert cloud.settled(server["id"]).status == "ACTIVE"
    assert cloud.rescheduled([server["id"]])
    assert (given, sealed(cloud)) == ({server["id"]: password}, [])
    papers = [p.read_text() for p in cloud.plane.hypervisor_path.glob("*/.papers/*")]
    assert papers
    for text in (*papers, all_rows(cloud), cloud.plane.log(""), str(cloud.server(server["id"]))):
        assert password not in text
        assert waiting not in text


def test_a_repeat_does_not_return_it_and_its_digest_does_not_depend_on_it(cloud):
    first = create(cloud, {"Idempotency-Key": "k"}, adminPass=SECRET)
    second = create(cloud, {"Idempotency-Key": "k"}, adminPass="another")
    assert first == second | {"adminPass": SECRET}
    assert "adminPass" not in second


def test_a_refused_or_deleted_server_keeps_none(cloud):
    refused = cloud.member.create("64c/1G", adminPass=SECRET)
    waiting = create(cloud, hints={"start": "+01:00:00", "duration": "60"})["id"]
    assert (cloud.settled(refused).status, len(sealed(cloud))) == ("ERROR", 1)
    cloud.member.remove(waiting)
    assert sealed(cloud) == []


def test_a_rebuild_gives_a_new_one(cloud, given):
    server_id, seen = cloud.member.boot(adminPass="").id, set()
    assert given == {server_id: None}
    for fields in ({}, {}, {"adminPass": SECRET}):
        body = {"rebuild": {"imageRef": IMAGE, **fields}}
        reply = cloud.member.compute("POST", f"/servers/{server_id}/action", body)["server"]
        cloud.settled(server_id)
        assert (given[server_id], sealed(cloud)) == (reply["adminPass"], [])
        seen.add(reply["adminPass"])
    assert len(seen - {SECRET}) == 2


@pytest.mark.parametrize(
    ("version", "fields"),
    [("2.13", {"onSharedStorage": False}), ("2.14", {"adminPass": SECRET}), ("2.14", {})],
)
def test_an_evacuation_gives_one_only_if_its_caller_knows_it(cloud, given, version, fields):
    server = cloud.member.boot()
    cloud.update_service(server.host, forced_down=True)
    reply = cloud.admin.client.post(
        f"/servers/{server.id}/action", {"evacuate": fields}, version=version, expect=200
    )
    assert cloud.settled(server.id).host != server.host
    assert (reply.json is not None) == (version == "2.13")
    assert (given[server.id], sealed(cloud)) == ((reply.json or fields).get("adminPass"), [])


@pytest.mark.parametrize("resealed", [True, False])
def test_a_server_may_wait_for_longer_than_a_key_is_kept(cloud, given, monkeypatch, resealed):
    monkeypatch.setattr(keys, "REREAD_SECONDS", 0)
    server = create(cloud, hints={"start": "+00:01:00", "duration": "600"})
    folder = Path(cloud.conf.identity.key_repository)
    keys.rotate_keys(folder, keep_seconds=3600)
    if resealed:
        cloud.run_periodic("Resealing")
    (folder / "1").unlink()
    cloud.advance(70)
    assert given == {server["id"]: server["adminPass"] if resealed else None}
    assert ("gets no adminPass" in cloud.plane.log("conductor")) != resealed


def test_a_refusal_does_not_quote_it(cloud):
    with pytest.raises(Refused, match="adminPass") as refusal:
        cloud.member.create(adminPass=SECRET * 20)
    assert SECRET not in str(refusal.value)


def test_an_access_address_is_normalised(cloud):
    server = cloud.member.boot(accessIPv6="2001:0DB8:0000::0001")
    assert server.body["accessIPv6"] == "2001:db8::1"
