"""Today's agent, on the journal that a release left."""

import shutil
import time

import msgspec

from hostler.ledger.migrations import migrate
from hostler.model.guests import ServerCommand
from hostler.rpc.agent import AgentClient
from tests.support.hypervisor import Hypervisor
from tests.support.waiting import until
from tests.upgrades import releases
from tests.upgrades.cloud import AGENT, ThreadedCloud


def test_the_journal_stops_a_late_build_and_so_does_its_age(tmp_path, caplog):
    release = releases.RELEASES[0]
    url = releases.write_ledger(release, tmp_path / "old.db")
    migrate.upgrade(url)
    shutil.copy(release / "compute-agent.journal", tmp_path)
    builds = (m["body"] for m in releases.messages(release, "perform") if "guest" in m["body"])
    recorded = next(b for b in builds if b["guest"]["name"] == "deleted")
    build = msgspec.convert(recorded | {"operation": recorded["verb"]}, ServerCommand)
    forgotten, fresh = (
        msgspec.structs.replace(build, server_id=name, sent_at=time.time() - age)
        for name, age in (("forgotten", 86_400), ("fresh", 0))
    )
    with releases.as_the_recorded_agent(), ThreadedCloud(tmp_path, url) as cloud:
        cloud.start_scheduler()  # or the stop would wait for a call about the leases
        agent = cloud.start_agent()
        late = msgspec.structs.replace(build, sent_at=time.time())
        AgentClient(cloud.bus).perform((AGENT, command) for command in (late, forgotten, fresh))

        hypervisor = Hypervisor(cloud.conf.simulated.hypervisor_path, build.host)
        until(lambda: "fresh" in hypervisor.guests(), "the fresh build")
        agent.stop()  # it finishes the commands in hand
    assert not {build.server_id, "forgotten"} & hypervisor.guests().keys()
    assert "dropped as too old" in caplog.text
