"""Guests' NICs: on OVN's integration bridge, or on the operator's own bridges."""
