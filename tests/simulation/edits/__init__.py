"""The seeds in which operators edit what leases depend on."""
