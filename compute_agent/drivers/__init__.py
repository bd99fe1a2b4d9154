"""Hypervisor drivers."""

from compute_agent.drivers.base import Driver, DriverError, Guest, MayHaveLeft
from hostler.model.recovery import Papers

__all__ = ["Driver", "DriverError", "Guest", "MayHaveLeft", "Papers"]
