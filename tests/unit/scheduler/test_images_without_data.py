from hostler.model.images import SIMULATED_ONLY, Image
from hostler.model.servers import State
from tests.unit.scheduler import build
from tests.unit.scheduler.steps import add_hosts, boot_servers


def test_an_image_without_data_is_kept_off_real_hosts(cloud):
    spec = build.spec(image=Image(id="bare", name="bare", properties=SIMULATED_ONLY))
    add_hosts(cloud, "real", hypervisor_type="QEMU")
    placer = build.placer(cloud.ledger)
    [refused] = boot_servers(cloud, placer, spec=spec)
    assert refused.state is State.ERROR
    assert "the hypervisor simulated for its image" in refused.fault.message
    add_hosts(cloud, "pretend")
    assert boot_servers(cloud, placer, spec=spec)[0].host == "pretend"
