"""Ports, addresses, groups, routers and floating IPs, which every theme meets."""
