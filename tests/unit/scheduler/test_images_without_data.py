from hostler.model.images import SIMULATED_ONLY, Image
from hostler.model.servers import State
from tests.unit.scheduler import build


def test_an_image_without_data_is_kept_off_real_hosts(site):
    spec = build.spec(image=Image(id="bare", name="bare", properties=SIMULATED_ONLY))
    site.add_hosts("real", hypervisor_type="QEMU")
    placer = build.placer(site.ledger)
    [refused] = site.boot(placer, spec=spec)
    assert refused.state is State.ERROR
    assert "the hypervisor simulated for its image" in refused.fault.message
    site.add_hosts("pretend")
    assert site.boot(placer, spec=spec)[0].host == "pretend"
