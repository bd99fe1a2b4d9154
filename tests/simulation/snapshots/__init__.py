"""Snapshots and backups, in every theme."""
