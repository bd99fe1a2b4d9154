"""Finds hosts for servers that move, and plans many moves together."""
