"""A whole cloud on one machine: its files, its processes and their supervisor."""
