"""Hostler's own routes for leases."""

from conductor.api.compute.leases import items, submit

ROUTES = [*submit.ROUTES, *items.ROUTES]
