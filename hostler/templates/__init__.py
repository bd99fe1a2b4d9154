"""OpenNebula's VM templates, as requests for leases. docs/user/leases.md says what is applied."""

from hostler.templates.parsing import MOST_BYTES, Template, parse
from hostler.templates.requests import lease_request

__all__ = ["MOST_BYTES", "Template", "lease_request", "parse"]
