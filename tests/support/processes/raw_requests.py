"""A create whose status and headers a test can see, whatever they are."""

from hostler.cli.local.seed import IMAGE_NAMES
from tests.support.waiting import PATIENCE


def raw_create(cloud, user, key=None):
    client = user.compute.__self__
    server = {
        "name": cloud.name_prefix,
        "flavorRef": cloud.plane.flavor("1c/1G"),
        "imageRef": next(iter(IMAGE_NAMES)),
        "networks": "none",
        "availability_zone": cloud.zone,
    }
    return client.session.session.post(
        f"{client.compute_url}/servers",
        json={"server": server},
        headers={
            "Idempotency-Key": key,
            **client.session.additional_headers,
            **client.session.get_auth_headers(),
        },
        timeout=PATIENCE,
    )
