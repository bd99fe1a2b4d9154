"""Every policy rule, with its default. The names are Nova's, Keystone's and Glance's."""

from conductor.lifecycle import actions

PUBLIC = "public"  # the one rule that needs no token
ZERO_DISK = "os_compute_api:servers:create:zero_disk_flavor"

_ADMIN = "rule:context_is_admin"
_MANAGER = "rule:project_manager_or_admin"
_MEMBER = "rule:project_member_or_admin"
_READER = "rule:project_reader_or_admin"
_ANY_READER = "role:reader"
_ANY_TOKEN = "@"
_SELF = f"{_ADMIN} or user_id:%(user_id)s"


def _bound_by(check: str, *names: str) -> str:
    """For a route that can do what those rules guard, so that narrowing them narrows it too."""
    return " and ".join([check, *(f"rule:os_compute_api:{name}" for name in names)])


_DELETE = "servers:delete"


def _of_action(row: actions.ActionRow) -> str:
    check = {"member": _MEMBER, "manager": _MANAGER, "admin": _ADMIN}[row.role]
    return _bound_by(check, _DELETE) if row.destroys_disks else check


_BASE = {
    PUBLIC: "@",
    "context_is_admin": "role:admin",
    "project_manager_or_admin": f"(role:manager and project_id:%(project_id)s) or {_ADMIN}",
    "project_member_or_admin": f"(role:member and project_id:%(project_id)s) or {_ADMIN}",
    "project_reader_or_admin": f"(role:reader and project_id:%(project_id)s) or {_ADMIN}",
}

_COMPUTE = {
    "servers:index": _READER,
    "servers:index:get_all_tenants": _ADMIN,
    "servers:detail": _bound_by(_READER, "servers:index"),
    "servers:detail:get_all_tenants": _bound_by(_ADMIN, "servers:index:get_all_tenants"),
    "servers:allow_all_filters": _ADMIN,
    "servers:show": _READER,
    "servers:show:host_status": _ADMIN,
    "servers:show:host_status:unknown-only": _READER,
    "servers:create": _MEMBER,
    "servers:create:forced_host": _ADMIN,
    "servers:create:zero_disk_flavor": _ADMIN,
    "servers:update": _MEMBER,
    "servers:delete": _MEMBER,
    **{row.rule: _of_action(row) for row in actions.ROWS},
    "os-migrate-server:migrate:host": _ADMIN,
    "os-migrate-server:migrate_live:host": _ADMIN,
    "os-migrations:index": _MANAGER,
    "os-migrations:index:all_projects": _ADMIN,
    "os-migrations:index:host": _ADMIN,
    "servers:migrations:index": _MANAGER,
    "servers:migrations:index:host": _ADMIN,
    "servers:migrations:show": _ADMIN,
    "servers:migrations:delete": _MANAGER,
    "servers:migrations:force_complete": _MANAGER,
    "os-lock-server:lock": _MEMBER,
    "os-lock-server:unlock": _MEMBER,
    "os-lock-server:unlock:unlock_override": _ADMIN,
    "os-console-output": _MEMBER,
    "os-extended-server-attributes": _ADMIN,
    "ips:index": _READER,
    "ips:show": _READER,
    "server-metadata:index": _READER,
    "server-metadata:show": _READER,
    "server-metadata:create": _bound_by(_MEMBER, "server-metadata:update"),
    "server-metadata:update": _MEMBER,
    "server-metadata:update_all": _bound_by(
        _MEMBER, "server-metadata:create", "server-metadata:update", "server-metadata:delete"
    ),
    "server-metadata:delete": _MEMBER,
    "server-metadata:fresh_disk": _bound_by(_MEMBER, _DELETE),  # fencing then discards the disk
    "os-server-tags:index": _READER,
    "os-server-tags:show": _READER,
    "os-server-tags:update": _MEMBER,
    "os-server-tags:update_all": _bound_by(
        _MEMBER, "os-server-tags:update", "os-server-tags:delete"
    ),
    "os-server-tags:delete": _MEMBER,
    "os-server-tags:delete_all": _bound_by(_MEMBER, "os-server-tags:delete"),
    "os-instance-actions:list": _READER,
    "os-instance-actions:show": _READER,
    "os-instance-actions:events": _ADMIN,
    "os-instance-actions:events:details": _READER,
    "os-server-groups:index": _READER,
    "os-server-groups:index:all_projects": _ADMIN,
    "os-server-groups:show": _READER,
    "os-server-groups:create": _MEMBER,
    "os-server-groups:delete": _MEMBER,
    "flavors:index": _ANY_READER,
    "flavors:show": _ANY_READER,
    "os-flavor-manage:create": _ADMIN,
    "os-flavor-manage:update": _ADMIN,
    "os-flavor-manage:delete": _ADMIN,
    "os-flavor-access": _ADMIN,
    "os-flavor-access:add_tenant_access": _ADMIN,
    "os-flavor-access:remove_tenant_access": _ADMIN,
    "os-flavor-extra-specs:index": _READER,
    "os-flavor-extra-specs:show": _READER,
    "os-flavor-extra-specs:create": _ADMIN,
    "os-flavor-extra-specs:update": _ADMIN,
    "os-flavor-extra-specs:delete": _ADMIN,
    "os-services:list": _ADMIN,
    "os-services:update": _ADMIN,
    "os-services:delete": _ADMIN,
    "os-hosts:list": _ADMIN,
    "os-hosts:show": _ADMIN,
    "os-hosts:update": _bound_by(_ADMIN, "os-services:update"),
    "os-hosts:reboot": _ADMIN,
    "os-hosts:shutdown": _ADMIN,
    "os-hosts:start": _ADMIN,
    "os-hypervisors:list": _ADMIN,
    "os-hypervisors:list-detail": _ADMIN,
    "os-hypervisors:statistics": _ADMIN,
    "os-hypervisors:show": _ADMIN,
    "os-hypervisors:uptime": _ADMIN,
    "os-hypervisors:search": _ADMIN,
    "os-hypervisors:servers": _ADMIN,
    "os-aggregates:index": _ADMIN,
    "os-aggregates:show": _ADMIN,
    "os-aggregates:create": _ADMIN,
    "os-aggregates:update": _ADMIN,
    "os-aggregates:delete": _ADMIN,
    "os-aggregates:add_host": _ADMIN,
    "os-aggregates:remove_host": _ADMIN,
    "os-aggregates:set_metadata": _ADMIN,
    "os-aggregates:images": _ADMIN,
    "os-availability-zone:list": _ANY_READER,
    "os-availability-zone:detail": _ADMIN,
    "os-keypairs:index": f"(role:reader and user_id:%(user_id)s) or {_ADMIN}",
    "os-keypairs:show": f"(role:reader and user_id:%(user_id)s) or {_ADMIN}",
    "os-keypairs:create": f"(role:member and user_id:%(user_id)s) or {_ADMIN}",
    "os-keypairs:delete": f"(role:member and user_id:%(user_id)s) or {_ADMIN}",
    "os-networks:list": _READER,
    "os-networks:show": _READER,
    "os-quota-sets:show": _READER,
    "os-quota-sets:detail": _bound_by(_READER, "os-quota-sets:show"),
    "os-quota-sets:defaults": _ANY_READER,
    "os-quota-sets:update": _ADMIN,
    "os-quota-sets:delete": _bound_by(_ADMIN, "os-quota-sets:update"),
    "os-quota-class-sets:show": _ADMIN,
    "os-quota-class-sets:update": _ADMIN,
    "limits": _ANY_READER,
    "limits:other_project": _ADMIN,
    "hostler:audit": _ADMIN,
    "hostler:explain": _ADMIN,
    "hostler:explain:server": f"{_READER} or rule:os_compute_api:hostler:explain",
    "hostler:fleet": _ADMIN,
    "hostler:headroom": _ADMIN,
    "hostler:leases:index": _READER,
    "hostler:leases:index:all_projects": _ADMIN,
    "hostler:leases:show": _READER,
    "hostler:leases:create": _MEMBER,
    "hostler:leases:create:own_size": _MEMBER,
    "hostler:leases:create:host_specs": _ADMIN,
    "hostler:leases:create:any_size": _ADMIN,
    "hostler:leases:create:beyond_limits": _ADMIN,
    "hostler:leases:delete": _bound_by(_MEMBER, _DELETE),
    "hostler:plans:index": _ADMIN,
    "hostler:plans:show": _ADMIN,
    "hostler:plans:drain": _ADMIN,
    "hostler:plans:drain:lose_disks": _bound_by(_ADMIN, _DELETE),
    "hostler:plans:rebalance": _ADMIN,
    "hostler:plans:cancel": _ADMIN,
    "hostler:repair": _ADMIN,
}

_IDENTITY = {
    "validate_token": _SELF,
    "check_token": _SELF,
    "revoke_token": _SELF,
    "get_auth_catalog": _ANY_READER,
    "get_auth_projects": _ANY_TOKEN,
    "list_user_projects": _SELF,
    "list_projects": _MANAGER,
    "get_project": _READER,
    "create_project": _ADMIN,
    "update_project": _ADMIN,
    "delete_project": _ADMIN,
    "list_users": _MANAGER,
    "get_user": f"{_MANAGER} or user_id:%(user_id)s",
    "create_user": _ADMIN,
    "update_user": _ADMIN,
    "delete_user": _ADMIN,
    "change_password": "user_id:%(user_id)s",
    "list_roles": _MANAGER,
    "get_role": _MANAGER,
    "create_role": _ADMIN,
    "delete_role": _ADMIN,
    "list_role_assignments": _MANAGER,
    "list_grants": _MANAGER,
    "check_grant": _MANAGER,
    "create_grant": _MANAGER,
    "revoke_grant": _MANAGER,
    "create_grant:any_role": _ADMIN,
    "revoke_grant:any_role": _ADMIN,
    "list_domains": _ANY_READER,
    "get_domain": _ANY_READER,
}

_IMAGE = {
    "get_images": _ANY_READER,
    "get_image": _ANY_READER,
    "download_image": _ANY_READER,
    "add_image": _MEMBER,
    "upload_image": _MEMBER,
    "modify_image": _MEMBER,
    "delete_image": _MEMBER,
    "publicize_image": _ADMIN,
    "deactivate": _ADMIN,
    "reactivate": _ADMIN,
}

DEFAULTS = {
    **_BASE,
    **{f"os_compute_api:{name}": check for name, check in _COMPUTE.items()},
    "compute:servers:create:requested_destination": _ADMIN,
    "compute:server:topology:index": _READER,
    "compute:server:topology:host:index": _ADMIN,
    **{f"identity:{name}": check for name, check in _IDENTITY.items()},
    **_IMAGE,
}
