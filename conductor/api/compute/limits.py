"""A project's quotas and usage, under the names of the limits resource."""

from conductor.api.compute.quota_figures import limits_of, names, usage_of
from conductor.api.framework.routes import Json, Request, Route

_RULE = "os_compute_api:limits"
_LIMIT_NAMES = {
    "instances": "maxTotalInstances",
    "cores": "maxTotalCores",
    "ram": "maxTotalRAMSize",
    "metadata_items": "maxServerMeta",
    "server_groups": "maxServerGroups",
    "server_group_members": "maxServerGroupMembers",
    "key_pairs": "maxTotalKeypairs",
    "injected_files": "maxPersonality",
    "injected_file_content_bytes": "maxPersonalitySize",
    "floating_ips": "maxTotalFloatingIps",
    "security_groups": "maxSecurityGroups",
    "security_group_rules": "maxSecurityGroupRules",
}
_USAGE_NAMES = {
    "instances": "totalInstancesUsed",
    "cores": "totalCoresUsed",
    "ram": "totalRAMUsed",
    "server_groups": "totalServerGroupsUsed",
    "floating_ips": "totalFloatingIpsUsed",
    "security_groups": "totalSecurityGroupsUsed",
}


def show(request: Request) -> Json:
    """Quota is charged and never reserved, so the figures are the same with `reserved`."""
    project_id = request.query.text("tenant_id") or request.caller.project_id
    if project_id != request.caller.project_id:
        request.require(f"{_RULE}:other_project", project_id)
    with request.ledger.read() as db:
        limits, usage = limits_of(request, db, project_id), usage_of(db, project_id)
    shown = names(request.version)
    absolute = {key: limits[name] for name, key in _LIMIT_NAMES.items() if name in shown}
    absolute |= {key: usage.get(name, 0) for name, key in _USAGE_NAMES.items() if name in shown}
    if request.version < 39:
        absolute["maxImageMeta"] = limits["metadata_items"]
    return {"limits": {"absolute": absolute, "rate": []}}


ROUTES = [Route("GET", "/limits", _RULE, show, query=("tenant_id", "reserved"), tolerant=True)]
