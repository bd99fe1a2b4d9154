"""Commands that are run by root, for services that are not."""

import os
import pwd
from pathlib import Path


def become_owner_of(folder: str) -> None:
    """So that what the command makes, the service can use; and what it can read, the service can.

    It does nothing unless this process is root's and the folder is another's.
    """
    if os.geteuid() != 0 or not Path(folder).is_dir():
        return
    status = Path(folder).stat()
    if status.st_uid == 0:
        return
    try:
        user = pwd.getpwuid(status.st_uid)
        group, groups, home = user.pw_gid, os.getgrouplist(user.pw_name, user.pw_gid), user.pw_dir
    except KeyError:
        group, groups, home = status.st_gid, [], folder
    os.setgroups(groups)
    os.setgid(group)
    os.setuid(status.st_uid)
    os.environ["HOME"] = home  # client libraries look there for certificates


def own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())
