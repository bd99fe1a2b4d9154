"""Signing commands, so that a host can prove later that it has had one.

Such a proof can put the whole cloud on hold, so no host must be able to make one up. The key is in
the ledger, and agents only hand a signature back. It has three parts: the verb, a digest that
covers the verb, and one that covers the request. An agent reports either without the other.
"""

import hashlib
import hmac

from hostler.model.guests import Operation, SeenCommand, ServerCommand, ServerResult

_DIGEST_BYTES = 8


def sign(key: str, command: ServerCommand) -> str:
    of_verb = _digest(key, command, "verb", command.operation)
    return f"{command.operation}:{of_verb}:{_digest(key, command, 'request', command.request_id)}"


def proven_verb(key: str, seen: SeenCommand) -> Operation | None:
    """None unless this ledger gave that command to that host."""
    verb, _, digests = seen.signature.partition(":")
    is_genuine = _matches(digests.partition(":")[0], _digest(key, seen, "verb", verb))
    return Operation(verb) if is_genuine else None


def proves_request(key: str, outcome: ServerResult) -> bool:
    given = outcome.signature.rpartition(":")[2]
    return _matches(given, _digest(key, outcome, "request", outcome.request_id))


def _digest(
    key: str, of: ServerCommand | SeenCommand | ServerResult, kind: str, detail: str
) -> str:
    text = repr((of.host, of.server_id, of.generation, kind, str(detail)))
    return hashlib.blake2b(text.encode(), key=key.encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _matches(given: str, digest: str) -> bool:
    return hmac.compare_digest(given.encode(), digest.encode())
