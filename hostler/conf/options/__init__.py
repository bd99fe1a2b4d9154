"""Every option but those of oslo.log, by section."""

from oslo_config import cfg

from hostler.conf.options import api, common, compute, conductor, scheduler

SECTIONS: dict[str, list[cfg.Opt]] = {
    "DEFAULT": [
        *common.DEFAULT,
        *conductor.DEFAULT,
        *compute.DEFAULT,
        *common.RPC,
        *conductor.RESIZE,
    ],
    common.RABBIT_GROUP: list(common.RABBIT),
    common.REDIS_GROUP: list(common.REDIS),
    api.KEYSTONE_GROUP: api.KEYSTONE_AUTHTOKEN,
    "database": common.DATABASE,
    "metrics": common.METRICS,
    "workarounds": common.WORKAROUNDS,
    "api": api.API,
    "identity": api.IDENTITY,
    "oslo_policy": api.POLICY,
    "conductor": conductor.CONDUCTOR,
    "images": conductor.IMAGES,
    "quota": conductor.QUOTA,
    "retention": conductor.RETENTION,
    "scheduler": scheduler.SCHEDULER,
    "filter_scheduler": scheduler.FILTER_SCHEDULER,
    "leases": scheduler.LEASES,
    "moves": conductor.MOVES,
    "fencing": conductor.FENCING,
    "compute": compute.COMPUTE,
    "libvirt": compute.LIBVIRT,
    "simulated": compute.SIMULATED,
}

# Options whose default is inside [DEFAULT] state_path.
UNDER_STATE_PATH = {
    ("images", "store_path"): "images",
    ("identity", "key_repository"): "keys",
    ("compute", "key_file"): "host.key",
    ("simulated", "hypervisor_path"): "hypervisors",
}

# Options that SIGHUP applies to a running service.
RELOADABLE = {
    ("DEFAULT", "debug"),
    ("DEFAULT", "default_log_levels"),
    *(
        ("filter_scheduler", option.dest)
        for option in scheduler.FILTER_SCHEDULER
        if "_weight_" in option.dest
    ),
}

_BROKER = ("DEFAULT", "transport_url")
_LEDGER = ("database", "connection")
REQUIRED = {
    "scheduler": [_BROKER, _LEDGER],
    "conductor": [_BROKER, _LEDGER],
    "compute-agent": [_BROKER],
}
