import json


def printed(cloud, *arguments):
    done = cloud.command(*arguments, "--json")
    assert done.stderr == ""
    return json.loads(done.stdout)
