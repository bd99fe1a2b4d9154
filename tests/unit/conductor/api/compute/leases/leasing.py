from msgspec.structs import replace

from hostler.ledger import leases
from tests.support.api import FLAVOR, IMAGE


def submit(client, expect=202, headers=None, **fields):
    """With no scheduler, a lease that is taken stays pending."""
    size = {} if "resources" in fields else {"flavor": FLAVOR.id}
    lease = {"name": "job", "image": IMAGE.id} | size | fields
    return client.post("/leases", {"lease": lease}, headers=headers, expect=expect)


def submitted(client, **fields):
    return submit(client, **fields).json["lease"]


def stored(api, lease_id):
    with api.ledger.read() as db:
        return leases.get_many(db, [lease_id])[lease_id]


def change(api, lease_id, **changes):
    lease = replace(stored(api, lease_id), **changes)
    api.ledger.write(lambda tx: leases.save_progress(tx, [lease]))
    return lease


def foresee(api, estimates):
    """Stands in for a scheduler's answer about those that it is asked about."""
    api.operations.leases.estimates = lambda ids, explain, optional: {
        each: estimates[each] for each in ids
    }
