"""A throwaway `hostler up`, and the file that points Tempest at it."""

from contextlib import closing, contextmanager
from pathlib import Path
from string import Template
from unittest import mock

from conductor.api.framework.microversions import LATEST
from conductor.api.network.extensions import EXTENSIONS
from hostler.cli.local import child
from hostler.cli.local.cloud import LocalCloud
from hostler.cli.local.seed import FLAVORS, IMAGE_NAMES
from hostler.cli.local.settings import UpOptions
from tests.support.processes.fork_server import CHEAP_HASH_COST, ForkServer

HERE = Path(__file__).parent
HOSTS = 3


@contextmanager
def running(state):
    """Tempest makes hundreds of users, and real hashes would be most of the cloud's work."""
    flags = UpOptions(port=0, hosts=HOSTS, config_files=(HERE / "hostler.conf",))
    with (
        closing(ForkServer(child.start_process)) as server,
        mock.patch.object(child, "start_process", server.start_process),
        mock.patch("hostler.auth.passwords._COST", CHEAP_HASH_COST),
        LocalCloud(state, flags) as cloud,
    ):
        yield cloud


def configure(cloud, admin, folder):
    """Returns Tempest's configuration file."""
    (public,) = admin.network("GET", "/networks", name="public")["networks"]
    login = cloud.admin.auth(cloud.url)
    image, other_image = IMAGE_NAMES
    text = Template((HERE / "tempest.conf").read_text()).substitute(
        folder=folder,
        identity_url=admin.identity_url,
        admin=login["username"],
        admin_password=login["password"],
        admin_project=login["project_name"],
        image=image,
        other_image=other_image,
        flavor=FLAVORS[0].id,
        other_flavor=FLAVORS[1].id,
        hosts=HOSTS,
        microversion=f"2.{LATEST}",
        public_network=public["id"],
        network_extensions=",".join(EXTENSIONS),
    )
    path = folder / "tempest.conf"
    path.write_text(text)
    return path
