"""Keys and sealed buses, for tests that start services or stand in for one."""

from contextlib import closing, contextmanager
from pathlib import Path

from hostler.auth import message_keys
from hostler.rpc import oslo_bus, sealed_bus


def issue_key(key_repository, agent, path, serves=()):
    message_keys.ensure_root_keys(key_repository)
    message_keys.assign_hosts(key_repository, {agent: serves})
    Path(path).write_text(message_keys.key_file_for(key_repository, agent))
    Path(path).chmod(0o600)
    return path


@contextmanager
def controller_bus(conf):
    with closing(oslo_bus.connect(conf, conf.transport_url)) as bus:
        yield sealed_bus.for_controller(conf)(bus)


@contextmanager
def agent_bus(conf, agent, key_file):
    with closing(oslo_bus.connect(conf, conf.transport_url)) as bus:
        yield sealed_bus.SealedBus(bus, message_keys.AgentKeys(key_file, agent))
