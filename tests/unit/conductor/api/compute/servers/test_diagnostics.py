from hostler.model.diagnostics import Diagnostics, DiskCounters, NicCounters
from hostler.model.guests import Power


def test_before_2_48_each_known_counter_has_the_key_that_nova_gives_it(api, land):
    api.operations.servers.diagnostics = lambda _: Diagnostics(
        power=Power.RUNNING,
        hypervisor="kvm",
        memory_kib=1,
        resident_kib=2,
        cpu_nanoseconds=(3, None),
        disks=(DiskCounters(device="vda", read_bytes=4, write_requests=5, errors_count=0),),
        nics=(
            NicCounters(device="vnet0", mac_address="fa:00:00:00:00:01", rx_octets=6, tx_drop=7),
        ),
    )
    assert api.admin.get(f"/servers/{land(api, api.member.boot())}/diagnostics").json == {
        "memory": 1,
        "memory-rss": 2,
        "cpu0_time": 3,
        "vda_read": 4,
        "vda_write_req": 5,
        "vda_errors": 0,
        "vnet0_rx": 6,
        "vnet0_tx_drop": 7,
    }
