"""The conductor: the front door, and the owner of each server's life."""
