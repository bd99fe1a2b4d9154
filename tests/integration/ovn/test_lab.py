"""The lab itself, with no Hostler in it."""

from pathlib import Path

from tests.support.ovn import OUTSIDE_IPV4, PHYSNET, Central, Lab
from tests.support.samples.certificates import Authority


def test_central_keeps_its_rows_through_a_restart_until_it_is_emptied(tmp_path):
    authority = Authority(tmp_path)
    cert, key = authority.issue("client")
    with Central(authority) as central:
        tls = f"--db={central.nb_connection}", "-c", cert, "-p", key, "-C", authority.file
        central.nbctl("--wait=sb", "ls-add", "kept")
        central.stop()
        central.start()
        assert "kept" in central.daemons.run("ovn-nbctl", *tls, "ls-list")
        central.empty_northbound()
        assert central.daemons.run("ovn-nbctl", *tls, "ls-list") == ""


def test_a_lab_carries_traffic_and_leaves_nothing_behind():
    with Lab() as lab:
        switches = f"""ls-add private -- ls-add net -- lsp-add net uplink
            -- lsp-set-type uplink localnet -- lsp-set-addresses uplink unknown
            -- lsp-set-options uplink network_name={PHYSNET}"""
        lab.central.nbctl(*switches.split())
        guests = []
        for number, (host, switch, address) in enumerate(
            [
                ("a", "private", "10.0.0.1"),
                ("b", "private", "10.0.0.2"),
                ("b", "net", "198.51.100.9"),
            ]
        ):
            port, mac = f"port{number}", f"fa:16:3e:00:00:0{number}"
            lab.central.nbctl("lsp-add", switch, port, "--", "lsp-set-addresses", port, mac)
            guests.append(lab.hosts[host].plug(port, mac))
            guests[-1].ip(f"address add {address}/24 dev eth0")
        one, two, public = guests
        for protocol in "tcp", "udp":
            assert one.reaches(two, "10.0.0.2", protocol) == "10.0.0.1"
        assert public.reaches(lab.outside, OUTSIDE_IPV4, "icmp")
        assert not one.reaches(lab.outside, OUTSIDE_IPV4, within=0.3)
        places = [lab.central.daemons, *(host.daemons for host in lab.hosts.values())]
        pids = [one.pid, *(each.pid for place in places for each in place.processes.values())]
    left = [*(place.folder for place in places), *(Path(f"/proc/{pid}") for pid in pids)]
    assert not any(path.exists() for path in left)
