"""Projects, users, roles and tokens, for a cloud with no Keystone."""
