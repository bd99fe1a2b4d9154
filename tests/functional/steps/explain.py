def explain(cloud, *arguments):
    """What the command prints, as one line."""
    result = cloud.command("explain", *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return " ".join(result.stdout.split())
