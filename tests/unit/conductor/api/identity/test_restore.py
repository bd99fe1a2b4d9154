"""Groups, tags and application credentials through a restore, an audit and a repair."""

from conductor.audit.report import audit
from hostler.ledger import schema
from tests.support.accounts import (
    TOKENS,
    V3,
    client_from,
    credential_body,
    group_grant_path,
    new_credential,
    new_group,
    trade_body,
)
from tests.support.api import PROJECT
from tests.unit.conductor.repair.steps import back_up, repair_actions, restore_backup


def through_a_group(api):
    """A group that lets the stranger into the project, and a credential that rests on it."""
    group_id = new_group(api, "staff", api.stranger)
    api.admin.put(group_grant_path(PROJECT, group_id, "member"), expect=204)
    inside = client_from(api.app, trade_body(api.stranger.token, PROJECT))
    rule = {"service": "compute", "method": "GET", "path": "/v2.1/servers"}
    return group_id, new_credential(inside, access_rules=[rule])


def test_a_restore_brings_them_back_whole(any_api):
    api, tags = any_api, f"{V3}/projects/{PROJECT}/tags"
    group_id, credential = through_a_group(api)
    api.admin.put(tags, {"tags": ["lab"]}, expect=200)
    back_up(api.cloud)
    api.admin.delete(f"{V3}/groups/{group_id}", expect=204)
    api.admin.delete(tags, expect=204)
    restore_backup(api.cloud)
    program = client_from(api.app, credential_body(credential))
    assert (program.get("/servers").status, program.get("/flavors").status) == (200, 401)
    assert api.admin.get(tags).json == {"tags": ["lab"]}
    assert audit(api.ledger, api.conf).clean


def test_access_through_rows_that_were_deleted_by_hand_is_found_and_revoked(any_api):
    api, kept = any_api, new_credential(any_api.member)
    for table in schema.user_groups, schema.user_group_members:
        _, credential = through_a_group(api)
        api.ledger.write(lambda tx, table=table: tx.delete(table))
        assert [each.code for each in audit(api.ledger, api.conf).violations] == ["access-leaked"]
        assert repair_actions(api.cloud) == ["revoke-access"]
        api.nobody.post(TOKENS, credential_body(credential), expect=401)
        api.nobody.post(TOKENS, credential_body(kept), expect=201)
