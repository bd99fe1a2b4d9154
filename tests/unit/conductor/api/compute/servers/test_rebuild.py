import base64
import uuid

import pytest
from msgspec.structs import replace

from conductor.audit.report import audit
from conductor.lifecycle.events import TimedOut
from conductor.lifecycle.transitions import ServerEvent
from conductor.servers.commands import CommandBuilder
from hostler.ledger import images
from hostler.ledger.servers import guests
from hostler.model.guest_specs import Machine
from hostler.model.guests import Operation, Power, ServerResult
from hostler.model.servers import State
from hostler.model.tasks import ResultStatus
from tests.support.api import IMAGE

MACHINE = Machine(machine_type="pc-q35-7.2", cpu_mode="custom", cpu_model="Nehalem")


class Subject:
    def __init__(self, api, server_id):
        self.api, self.id, self.path = api, server_id, f"/servers/{server_id}"
        api.dispatcher.scheduler.check_rebuild = lambda _: []

    def image(self, **fields):
        image = replace(IMAGE, id=str(uuid.uuid4()), **fields)
        self.api.ledger.write(lambda tx: images.add(tx, image))
        return image.id

    def rebuild(self, image_id, expect=202, version="2.96", **fields):
        body = {"rebuild": {"imageRef": image_id, **fields}}
        return self.api.member.post(f"{self.path}/action", body, version=version, expect=expect)

    def command(self):
        with self.api.ledger.read() as db:
            return CommandBuilder(self.api.conf).compose(db, self.api.cloud.driven[-1:])[0]

    def answer(self, command, status=ResultStatus.DONE, power=Power.RUNNING, machine=None):
        at = {"host": command.host, "server_id": self.id, "generation": command.generation}
        self.api.endpoint.report_result(
            ServerResult(**at, status=status, power=power, machine=machine)
        )

    def shown(self):
        return self.api.member.get(self.path, version="2.96").json["server"]

    def brief(self):
        return self.shown()["status"], self.shown()["image"]["id"]


@pytest.fixture
def subject(api, land):
    return Subject(api, land(api, api.member.boot(metadata={"old": "1"})))


def test_the_fields_reach_the_guest_and_its_machine_is_kept(subject):
    image, user_data = subject.image(), base64.b64encode(b"#!/bin/sh").decode()
    fields = {"name": "new", "metadata": {"k": "v"}, "user_data": user_data, "description": "d"}
    body = subject.rebuild(image, hostname="h", key_name=None, **fields).json["server"]
    assert (body["status"], body["image"]["id"]) == ("REBUILD", image)
    assert {key: body[key] for key in fields} == fields
    command = subject.command()
    seed = command.guest.seed
    assert (command.operation, command.guest.image_id, command.stay_off) == (
        Operation.REBUILD,
        image,
        False,
    )
    assert (seed.hostname, seed.user_data, seed.metadata) == ("h", b"#!/bin/sh", {"k": "v"})
    subject.rebuild(image, expect=409)
    for _ in range(2):
        subject.answer(command, machine=MACHINE)
        assert subject.brief() == ("ACTIVE", image)

    other = subject.image(properties={"hw_machine_type": "pc"})
    assert "hw_machine_type" in subject.rebuild(other, 400).message
    image = subject.image(properties={"hw_machine_type": "q35"})
    assert subject.rebuild(image, user_data=None).json["server"]["user_data"] is None
    assert subject.command().guest.machine == MACHINE
    explained = subject.api.admin.get(f"/hostler/explain/{subject.id}").json
    assert explained["machine"]["machine_type"] == "pc-q35-7.2"


@pytest.mark.parametrize(
    ("image", "fields", "named"),
    [
        ({"min_disk_gb": 9999}, {}, "imageRef: the image needs 9999 GiB"),
        ({"min_memory_mb": 2**20}, {}, "MiB of memory"),
        ({"properties": {"hw_cpu_policy": "dedicated"}}, {}, "hw_cpu_policy"),
        ({"public": False}, {}, "could not be found"),
        ({}, {"adminPass": "x" * 256}, "adminPass"),
        ({}, {"preserve_ephemeral": True}, "preserve_ephemeral"),
        ({}, {"key_name": "absent"}, "key_name"),
        ({}, {"user_data": "!"}, "user_data"),
        ({}, {"hostname": "h", "version": "2.89"}, "hostname"),
    ],
)
def test_a_refusal_names_its_cause_and_changes_nothing(subject, image, fields, named):
    before = subject.shown()
    assert named in subject.rebuild(subject.image(**image), 400, name="new", **fields).message
    assert subject.shown() == before


def test_a_guest_on_another_host_is_not_made_twice(subject):
    subject.api.ledger.write(lambda tx: guests.record(tx, {(subject.id, "other"): Power.RUNNING}))
    assert "another host" in subject.rebuild(IMAGE.id, 409, name="new").message
    assert subject.shown()["name"] == "vm"


def test_a_stopped_server_stays_stopped_through_a_failure(api, land):
    subject = Subject(api, land(api, api.member.boot(), state=State.STOPPED, power=Power.OFF))
    image = subject.image()
    for result, end in [
        (ResultStatus.FAILED, ("ERROR", IMAGE.id)),
        (ResultStatus.DONE, ("SHUTOFF", image)),
    ]:
        subject.rebuild(image)
        assert subject.command().stay_off
        subject.answer(subject.command(), result, Power.OFF)
        assert subject.brief() == end


def test_a_success_after_the_time_limit_is_believed(subject):
    image, api = subject.image(), subject.api
    subject.rebuild(image)
    command = subject.command()
    with api.ledger.transaction() as tx:
        api.operations.transitions.apply(tx, [ServerEvent(subject.id, TimedOut())])
    assert subject.brief() == ("ERROR", IMAGE.id)
    subject.answer(command)
    assert subject.brief() == ("ACTIVE", image)


def test_a_failure_that_leaves_no_guest_keeps_the_disks_and_their_claim(subject):
    home, image = subject.shown()["hostId"], subject.image()
    subject.rebuild(image)
    subject.answer(subject.command(), ResultStatus.FAILED, None)
    assert subject.command().operation is Operation.REBUILD  # and no destroy has followed it
    assert (subject.brief(), subject.shown()["hostId"]) == (("ERROR", IMAGE.id), home)
    found = audit(subject.api.ledger, subject.api.conf, 600).violations
    assert "claim-leaked" not in [each.code for each in found]
    subject.rebuild(image)
    subject.answer(subject.command())
    assert subject.brief() == ("ACTIVE", image)
