"""The HTTP APIs. OpenStack's wire formats stay in this package."""
