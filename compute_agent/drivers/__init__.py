"""Hypervisor drivers."""

from compute_agent.drivers.base import Driver, DriverError, Guest

__all__ = ["Driver", "DriverError", "Guest"]
