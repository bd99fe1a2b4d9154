"""Fitting a guest's cells, pins and pages to a host."""
