"""The operator's choices about leases."""

from msgspec import Struct
from oslo_config.cfg import ConfigOpts

from hostler.model.leases import Lease


class LeaseOptions(Struct, frozen=True, kw_only=True):
    """The fields are the options of [leases]."""

    backfill: bool
    preemption: str
    suspend_rate: float
    preemption_margin: float
    project_weights: dict[str, float]
    head_patience: float
    overdue_after: float
    max_project_fraction: float
    max_days_ahead: float

    @classmethod
    def of(cls, conf: ConfigOpts) -> "LeaseOptions":
        return cls(**{name: conf.leases[name] for name in cls.__struct_fields__})

    def may_preempt(self, lease: Lease) -> bool:
        return lease.terms.preemptible and self.preemption != "off"

    def may_suspend(self, lease: Lease) -> bool:
        """A guest with pins, pages or devices is shut down instead."""
        needs = lease.spec.needs
        plain = needs.numa is None and not needs.resources
        return lease.terms.preemptible and self.preemption == "suspend" and plain

    @property
    def keeps_disks(self) -> bool:
        return self.preemption != "requeue"

    def seconds_to_suspend(self, memory_mb: int) -> float:
        return self.preemption_margin + memory_mb / self.suspend_rate
