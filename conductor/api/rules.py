"""Every policy rule, with its default. The names are Nova's, Keystone's and Glance's."""

PUBLIC = "public"  # the one rule that needs no token

_ADMIN = "rule:context_is_admin"
_MEMBER = "rule:project_member_or_admin"
_READER = "rule:project_reader_or_admin"
_ANY_READER = "role:reader"
_ANY_TOKEN = "@"
_SELF = f"{_ADMIN} or user_id:%(user_id)s"

_BASE = {
    PUBLIC: "@",
    "context_is_admin": "role:admin",
    "project_member_or_admin": f"(role:member and project_id:%(project_id)s) or {_ADMIN}",
    "project_reader_or_admin": f"(role:reader and project_id:%(project_id)s) or {_ADMIN}",
}

_COMPUTE = {
    "servers:index": _READER,
    "servers:index:get_all_tenants": _ADMIN,
    "servers:detail": _READER,
    "servers:detail:get_all_tenants": _ADMIN,
    "servers:allow_all_filters": _ADMIN,
    "servers:show": _READER,
    "servers:show:host_status": _ADMIN,
    "servers:create": _MEMBER,
    "servers:update": _MEMBER,
    "servers:delete": _MEMBER,
    "servers:start": _MEMBER,
    "servers:stop": _MEMBER,
    "servers:reboot": _MEMBER,
    "os-deferred-delete:force": _MEMBER,
    "os-extended-server-attributes": _ADMIN,
    "ips:index": _READER,
    "ips:show": _READER,
    "server-metadata:index": _READER,
    "server-metadata:show": _READER,
    "server-metadata:create": _MEMBER,
    "server-metadata:update": _MEMBER,
    "server-metadata:update_all": _MEMBER,
    "server-metadata:delete": _MEMBER,
    "os-server-tags:index": _READER,
    "os-server-tags:show": _READER,
    "os-server-tags:update": _MEMBER,
    "os-server-tags:update_all": _MEMBER,
    "os-server-tags:delete": _MEMBER,
    "os-server-tags:delete_all": _MEMBER,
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
    "os-hosts:update": _ADMIN,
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
    "os-availability-zone:list": _ANY_READER,
    "os-availability-zone:detail": _ADMIN,
    "os-networks:list": _READER,
    "os-networks:show": _READER,
    "os-quota-sets:show": _READER,
    "os-quota-sets:detail": _READER,
    "os-quota-sets:defaults": _ANY_READER,
    "os-quota-sets:update": _ADMIN,
    "os-quota-sets:delete": _ADMIN,
    "os-quota-class-sets:show": _ADMIN,
    "os-quota-class-sets:update": _ADMIN,
    "limits": _ANY_READER,
    "limits:other_project": _ADMIN,
}

_IDENTITY = {
    "validate_token": _SELF,
    "check_token": _SELF,
    "get_auth_catalog": _ANY_READER,
    "get_auth_projects": _ANY_TOKEN,
    "list_user_projects": _SELF,
    "list_projects": _ADMIN,
    "get_project": _READER,
    "list_users": _ADMIN,
    "get_user": _SELF,
    "list_roles": _ADMIN,
    "get_role": _ADMIN,
    "list_domains": _ANY_READER,
    "get_domain": _ANY_READER,
}

_IMAGE = {
    "get_images": _ANY_READER,
    "get_image": _ANY_READER,
}

DEFAULTS = {
    **_BASE,
    **{f"os_compute_api:{name}": check for name, check in _COMPUTE.items()},
    **{f"identity:{name}": check for name, check in _IDENTITY.items()},
    **_IMAGE,
}
