"""The IP protocols that a security group rule can name."""

ICMP, TCP, UDP, IPV6_ICMP, SCTP = 1, 6, 17, 58, 132

ANY_PROTOCOL = ("any", "ip", "0")
# Neutron's names. Any other protocol is given by its number.
PROTOCOLS = {
    "ah": 51,
    "dccp": 33,
    "egp": 8,
    "esp": 50,
    "gre": 47,
    "icmp": ICMP,
    "icmpv6": IPV6_ICMP,
    "igmp": 2,
    "ipip": 4,
    "ipv6-encap": 41,
    "ipv6-frag": 44,
    "ipv6-icmp": IPV6_ICMP,
    "ipv6-nonxt": 59,
    "ipv6-opts": 60,
    "ipv6-route": 43,
    "ospf": 89,
    "pgm": 113,
    "rsvp": 46,
    "sctp": SCTP,
    "tcp": TCP,
    "udp": UDP,
    "udplite": 136,
    "vrrp": 112,
}
ONLY_IPV6 = {number for name, number in PROTOCOLS.items() if name.startswith("ipv6-")}
WITH_PORTS = (TCP, UDP, SCTP)  # OVN matches the ports of no others
ALL_PORTS = (1, 65535)
