"""Backups, and making a restored or rewound ledger safe to act on."""
