"""The scheduler and the ledger alone."""

import warnings

with warnings.catch_warnings(action="ignore"):  # eventlet's, which a service silences as well
    import hostler.runtime.service  # noqa: F401
