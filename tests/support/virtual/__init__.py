"""Processes, threads and a broker that run in one thread, on a virtual clock."""
