"""Runs commands: in order, once each, and across a crash."""
