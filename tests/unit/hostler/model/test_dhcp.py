import pytest

from hostler.model.errors import Invalid
from hostler.model.networking.dhcp import ovn_options
from hostler.model.networking.ports import DhcpOption


@pytest.mark.parametrize(
    ("option", "spelled"),
    [
        (("dns-server", "1.1.1.1;9.9.9.9"), {"dns_server": "{1.1.1.1, 9.9.9.9}"}),
        (("23", "FD00:0::1", 6), {"dns_server": "{fd00::1}"}),
        (("67", "http://a/b c"), {"bootfile_name": '"http://a/b c"'}),
        (("121", "10.0.0.0/8,10.0.0.1"), {"classless_static_route": "{10.0.0.0/8,10.0.0.1}"}),
        (("mtu", " 1400"), {"mtu": "1400"}),
        (("server-ip-address", "fd00::1"), {}),
    ],
)
def test_an_option_is_spelled_as_ovn_reads_it(option, spelled):
    option = DhcpOption(*option)
    assert ovn_options([option], option.ip_version) == spelled


@pytest.mark.parametrize(
    "options",
    [
        [("bootfile-name", 'a"); drop; ("')],
        [("bootfile-name", "a\\")],
        [("bootfile-name", "a\n")],
        [("router", "10.0.0.1); drop")],
        [("dns-server", "fd00::1%a", 6)],
        [("classless-static-route", "10.0.0.0/8")],
        [("domain-search", ",".join(f"{letter * 20}.{letter * 3}" for letter in "abcdefghij"))],
        [("domain-search", "a")],
        [(name, "x" * 255) for name in ("tftp-server", "bootfile-name", "path-prefix", "wpad")],
        [("mtu", "1")],
        [("mtu", "1400", 6)],
        [("mtu", "1400"), ("26", "1400")],
    ],
)
def test_what_ovn_could_misread_is_refused(options):
    options = [DhcpOption(*each) for each in options]
    with pytest.raises(Invalid, match="extra_dhcp_opts"):
        ovn_options(options, options[0].ip_version)
