"""A user of a test's cloud, who knows it only through HTTP."""

from collections import Counter
from typing import NamedTuple

from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from tests.support.waiting import at_once, until


class Server(NamedTuple):
    """As an admin sees it."""

    id: str
    status: str
    task: str | None
    host: str | None
    fault: str | None
    body: dict

    @classmethod
    def of(cls, body):
        task, host = body["OS-EXT-STS:task_state"], body["OS-EXT-SRV-ATTR:host"]
        fault = body.get("fault", {}).get("message")
        return cls(body["id"], body["status"], task, host, fault, body)


def statuses(servers):
    return Counter(server.status for server in servers)


def per_host(servers):
    return Counter(server.host for server in servers if server.host)


class User:
    """Requests return once they are accepted. Servers go to the test's own hosts."""

    def __init__(self, client, cloud):
        self.client, self.compute = client, client.compute
        self.project_id = client.project_id
        self._cloud = cloud

    def group(self, policy, **rules):
        group = {"name": policy, "policy": policy} | ({"rules": rules} if rules else {})
        created = self.compute("POST", "/os-server-groups", {"server_group": group})
        return created["server_group"]["id"]

    def join(self, group, server_id):
        self.compute("PUT", f"/os-server-groups/{group}/members/{server_id}")

    def leave(self, group, server_id):
        self.compute("DELETE", f"/os-server-groups/{group}/members/{server_id}")

    def create(self, size="1c/1G", group=None, hints=None, **fields):
        """Returns the ID of the server, or the first of several. Fields of None are left out."""
        server = {
            "name": self._cloud.name_prefix,
            "flavorRef": self._cloud.plane.flavor(size),
            "imageRef": next(iter(IMAGE_NAMES)),
            "networks": "none",
            "availability_zone": self._cloud.zone,
        }
        body = {"server": {k: v for k, v in (server | fields).items() if v is not None}}
        if hints := (hints or {}) | ({"group": group} if group else {}):
            body["os:scheduler_hints"] = hints
        return self.compute("POST", "/servers", body)["server"]["id"]

    def race(self, count, size="1c/1G", group=None, **fields):
        """Separate creates, all at once."""
        self._cloud.plane.flavor(size)
        return at_once(lambda _: self.create(size, group, **fields), range(count))

    def boot(self, size="1c/1G", group=None, **fields):
        """Create a server, and return it once its build has ended."""
        return self._cloud.settled(self.create(size, group, **fields))

    def lease(self, size="1c/1G", **terms):
        """Returns the lease once it is decided. A refusal raises `Refused`."""
        lease = {
            "name": self._cloud.name_prefix,
            "flavor": self._cloud.plane.flavor(size),
            "image": next(iter(IMAGE_NAMES)),
            "networks": [],
            "availability_zone": self._cloud.zone,
        }
        return self.compute("POST", "/leases", {"lease": lease | terms})["lease"]

    def cancel(self, lease):
        self.compute("DELETE", f"/leases/{lease['id']}")

    def act(self, server_id, action, arguments=None):
        self.compute("POST", f"/servers/{server_id}/action", {action: arguments})

    def snapshot(self, server_id, name="snapshot", **backup):
        """Returns the ID of the image. With `backup_type` and `rotation`, it is a backup."""
        body = {"createBackup" if "rotation" in backup else "createImage": {"name": name} | backup}
        return self.compute("POST", f"/servers/{server_id}/action", body)["image_id"]

    def images(self):
        """The project's own, by ID."""
        found = self.client.image("GET", "/v2/images", owner=self.project_id, limit=1000)
        return {image["id"]: image for image in found["images"]}

    def delete(self, server_id):
        self.compute("DELETE", f"/servers/{server_id}")

    def remove(self, server_id):
        """Delete a server, and wait until it is gone."""
        self.delete(server_id)
        until(lambda: not self.sees(server_id), f"{server_id} to go")

    def sees(self, server_id):
        try:
            self.compute("GET", f"/servers/{server_id}")
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def usage(self):
        """The instances, cores and MiB that count against the project's quota."""
        used = self.compute("GET", "/limits")["limits"]["absolute"]
        return used["totalInstancesUsed"], used["totalCoresUsed"], used["totalRAMUsed"]
