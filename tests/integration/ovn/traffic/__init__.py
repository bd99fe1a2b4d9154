"""Real packets between two hosts, in a cloud that is driven only through its API."""
