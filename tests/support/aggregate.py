"""A host aggregate, named after its test's zone."""


class Aggregate:
    def __init__(self, cloud, **metadata):
        self._compute = cloud.admin.compute
        created = self._compute("POST", "/os-aggregates", {"aggregate": {"name": cloud.zone}})
        self._path = f"/os-aggregates/{created['aggregate']['id']}"
        self.set(**metadata)

    def show(self):
        return self._compute("GET", self._path)

    def set(self, **metadata):
        self._act("set_metadata", metadata=metadata)

    def add(self, host):
        self._act("add_host", host=host)

    def remove(self, host):
        self._act("remove_host", host=host)

    def _act(self, action, **arguments):
        self._compute("POST", f"{self._path}/action", {action: arguments})
