from unittest import mock

import pytest

from conductor.servers import validate
from conductor.servers.validate import CreateRequest, ValidationOptions, Validator, dry_run_of
from hostler.ledger import flavors
from hostler.model.errors import Invalid
from hostler.model.quotas import Usage
from tests.support import values
from tests.support.conductors import MEMBER, Bench

PINNED = values.flavor(2, id="pinned", name="pinned", extra_specs={"hw:cpu_policy": "dedicated"})


def order(**fields):
    return CreateRequest(
        **{"caller": MEMBER, "name": "", "flavor_id": "pinned", "image_id": None} | fields
    )


@pytest.fixture
def bench(ledger):
    ledger.write(lambda tx: flavors.add(tx, PINNED))
    return Bench(ledger, quota={"instances": 1})


def test_a_server_keeps_its_needs(bench):
    [server] = bench.create(flavor_id="pinned")
    assert bench.server(server).spec.needs.numa.pinned_vcpus == 2


def test_a_rehearsal_needs_no_image_and_no_quota(bench):
    group_id = bench.group("affinity")
    asked = order(max_count=5, group_id=group_id, availability_zone="nova")
    rehearsal = bench.read(dry_run_of, asked, bench.conf)
    assert (rehearsal.count, rehearsal.group_id) == (5, group_id)
    assert (rehearsal.spec.needs.numa.pinned_vcpus, rehearsal.spec.availability_zone) == (2, "nova")
    assert (bench.usage(), bench.driven) == (Usage(), [])


@pytest.mark.parametrize("field", ["flavor_id", "image_id", "group_id", "availability_zone"])
def test_a_rehearsal_is_refused_as_a_create_is(bench, field):
    with pytest.raises(Invalid, match="missing") as created:
        bench.create(**{field: "missing"})
    with pytest.raises(Invalid) as rehearsed:
        bench.read(dry_run_of, order(**{field: "missing"}), bench.conf)
    assert str(rehearsed.value) == str(created.value)


def test_a_batch_reads_each_flavor_and_image_once(bench):
    orders = [order(), order(image_id=values.IMAGE.id)] * 3
    batch = bench.read(Validator, orders, ValidationOptions.of(bench.conf))
    with mock.patch.object(validate, "needs_of", wraps=validate.needs_of) as reading:
        assert all(batch.spec_of(one).needs.numa for one in orders)
    assert reading.call_count == 2
