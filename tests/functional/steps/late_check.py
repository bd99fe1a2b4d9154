import pytest
import sqlalchemy as sa

from hostler.ledger import schema

NO_UPCALL, NO_CLAIMS = "disable_group_policy_check_upcall", "disable_group_policy_claims"


def _disabling(name, *disabled, marks=()):
    options = pytest.mark.options(workarounds=dict.fromkeys(disabled, True))
    return pytest.param(set(disabled), id=name, marks=[options, *marks])


DEFAULTS = _disabling("defaults")
CLAIMS_ONLY = _disabling("claims-only", NO_UPCALL, marks=[pytest.mark.usually_on("mariadb-redis")])
UPCALL_ONLY = _disabling(
    "upcall-only", NO_CLAIMS, marks=[pytest.mark.usually_on("postgresql-rabbitmq")]
)
NEITHER = _disabling(
    "neither", NO_UPCALL, NO_CLAIMS, marks=[pytest.mark.usually_on("sqlite-redis")]
)

# On each fleet, the resource weights alone would break the policy.
either_policy = pytest.mark.parametrize(
    "policy",
    [
        pytest.param("affinity", marks=pytest.mark.hosts(a="8c/16G", b="8c/16G")),
        pytest.param("anti-affinity", marks=pytest.mark.hosts(a="64c/256G", b="4c/8G", c="2c/4G")),
    ],
)


def assert_turned_away(cloud, server_id, policy):
    """Returns the host that did it."""
    message = (
        f"Build of instance {server_id} was re-scheduled: "
        f"{policy.capitalize()} instance group policy was violated."
    )
    (event,) = [each for each in cloud.events(server_id) if each["result"] == "Error"]
    assert message in event["details"]
    assert message in cloud.plane.log("compute-agent")
    return event["host"]


def assert_audit_names(cloud, policy, group, members):
    audit = cloud.command("audit")
    assert (audit.returncode, audit.stderr) == (1, "")
    (line,) = [each for each in audit.stdout.splitlines() if each.startswith(f"{policy}-broken")]
    assert all(name in line for name in (group, *members))


def upcalls(cloud, server_ids):
    """The conductor records each upcall that passes, as an arrival on the server's claim."""
    claims = schema.claims.c
    query = sa.select(sa.func.count(claims.arrival)).where(claims.server_id.in_(server_ids))
    with cloud.plane.ledger.read() as db:
        return db.execute(query).scalar_one()
