"""Hypervisor drivers."""

from compute_agent.drivers.base import Driver, DriverError, Guest
from hostler.model.recovery import Papers

__all__ = ["Driver", "DriverError", "Guest", "Papers"]
