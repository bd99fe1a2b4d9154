"""Sends the command that each task calls for, until it is answered."""
