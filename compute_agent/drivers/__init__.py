"""Hypervisor drivers."""

from compute_agent.drivers.base import CallTimedOut, Driver, DriverError, Guest, MayHaveLeft
from hostler.model.recovery import Papers

__all__ = ["CallTimedOut", "Driver", "DriverError", "Guest", "MayHaveLeft", "Papers"]
