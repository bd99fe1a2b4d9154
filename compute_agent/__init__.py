"""The compute agent: reports a host and drives its hypervisor."""
