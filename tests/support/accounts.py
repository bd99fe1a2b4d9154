"""Logging in to the in-process API, and managing its accounts."""

from conductor.identity.roles import fixed_id
from tests.support.api import Client
from tests.support.processes.fork_server import CHEAP_HASH_COST
from tests.support.virtual.services import build_api

V3 = "/identity/v3"
TOKENS = f"{V3}/auth/tokens"
CHEAP_HASHES = ("hostler.auth.passwords._COST", CHEAP_HASH_COST)


def another_conductor(api):
    return build_api(api.conf, api.ledger, api.operations)


def grant_path(project_id, user_id, role):
    return f"{V3}/projects/{project_id}/users/{user_id}/roles/{fixed_id(role)}"


def group_grant_path(project_id, group_id, role):
    return f"{V3}/projects/{project_id}/groups/{group_id}/roles/{fixed_id(role)}"


def credential_path(credential):
    return f"{V3}/users/{credential['user_id']}/application_credentials/{credential['id']}"


def credential_body(credential, **changes):
    given = {"id": credential["id"], "secret": credential["secret"]} | changes
    given = {name: value for name, value in given.items() if value is not None}
    return _scoped({"methods": ["application_credential"], "application_credential": given}, None)


def password_body(name, password, project_id=None):
    user = {"name": name, "domain": {"id": "default"}, "password": password}
    return _scoped({"methods": ["password"], "password": {"user": user}}, project_id)


def trade_body(token, project_id=None):
    return _scoped({"methods": ["token"], "token": {"id": token}}, project_id)


def _scoped(identity, project_id):
    scope = {"scope": {"project": {"id": project_id}}} if project_id else {}
    return {"auth": {"identity": identity, **scope}}


def client_from(app, body):
    reply = Client(app).post(TOKENS, body, expect=201)
    token = reply.json["token"]
    project_id = token.get("project", {}).get("id")
    return Client(app, reply.headers["x-subject-token"], token["user"]["id"], project_id)


def new_project(api, name):
    reply = api.admin.post(f"{V3}/projects", {"project": {"name": name}}, expect=201)
    return reply.json["project"]["id"]


def new_user(api, name, project_id, role="member"):
    """A client of a new user, whose password is `secret`."""
    body = {"user": {"name": name, "password": "secret"}}
    user_id = api.admin.post(f"{V3}/users", body, expect=201).json["user"]["id"]
    api.admin.put(grant_path(project_id, user_id, role), expect=204)
    return client_from(api.app, password_body(name, "secret", project_id))


def new_group(api, name, *members):
    group = api.admin.post(f"{V3}/groups", {"group": {"name": name}}, expect=201).json["group"]
    for member in members:
        api.admin.put(f"{V3}/groups/{group['id']}/users/{member.user_id}", expect=204)
    return group["id"]


def new_credential(client, name="ci", expect=201, **fields):
    """The credential, or the message of the refusal that is expected."""
    path = f"{V3}/users/{client.user_id}/application_credentials"
    reply = client.post(path, {"application_credential": {"name": name, **fields}}, expect=expect)
    return reply.json["application_credential"] if expect == 201 else reply.message


def stop_clock(api):
    """Requests take no time from now on. Returns the cloud, whose `now` a test may set."""
    api.cloud.request_seconds, api.cloud.now = 0, api.cloud.now // 1
    return api.cloud
