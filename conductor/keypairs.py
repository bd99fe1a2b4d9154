"""Key pairs, which belong to a user and not to a project."""

import base64
import hashlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from conductor.context import Context, find_marker, read, transaction, walk
from conductor.quotas.operations import limits_of
from hostler.ledger import keypairs
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.keypairs import KeyPair, KeyType, keys_in
from hostler.model.quotas import allowance
from hostler.runtime import green

_RSA_BITS = 3072
_CERTIFICATE_LIFE = timedelta(days=3650)
_WANTED = {
    KeyType.SSH: "keys in OpenSSH's format, one to a line as in ~/.ssh/id_ed25519.pub",
    KeyType.X509: "one X.509 certificate in PEM format",
}


def search(context: Context, user_id: str, marker: str | None, strict: bool) -> Iterator[KeyPair]:
    context.require(context.rule, user_id=user_id)
    after = find_marker(context, marker, lambda db, name: keypairs.get(db, user_id, name), strict)
    return walk(context, lambda db, last, most: keypairs.page(db, user_id, last, most), after)


def get(context: Context, user_id: str, name: str) -> KeyPair:
    context.require(context.rule, user_id=user_id)
    with read(context) as db:
        if pair := keypairs.get(db, user_id, name):
            return pair
    raise NotFound(f"Key pair {name} could not be found.")


def create(
    context: Context, user_id: str, name: str, kind: KeyType, public_key: str | None
) -> tuple[KeyPair, str | None]:
    """With no public key it makes a pair, and returns the private key too."""
    context.require(context.rule, user_id=user_id)
    private_key = None
    if public_key is None:
        with read(context) as db:  # a refusal should not cost a key
            _check_room(context, db, user_id, name)
        public_key, private_key = green.blocking(generate, kind, user_id)
    else:  # without what an editor may have added to its file
        public_key = public_key.removeprefix("\ufeff").replace("\r\n", "\n").lstrip()
    pair = KeyPair(
        user_id=user_id,
        name=name,
        type=kind,
        public_key=public_key,
        fingerprint=fingerprint(kind, public_key),
        created_at=context.now,
    )
    with transaction(context) as tx:
        _check_room(context, tx, user_id, name)
        keypairs.add(tx, pair)
    return pair, private_key


def delete(context: Context, user_id: str, name: str) -> None:
    context.require(context.rule, user_id=user_id)
    with transaction(context) as tx:
        if not keypairs.delete(tx, user_id, name):
            raise NotFound(f"Key pair {name} could not be found.")


def _check_room(context: Context, db: Reader, user_id: str, name: str) -> None:
    if keypairs.get(db, user_id, name):
        raise Conflict(f"Key pair '{name}' already exists.")
    limits = limits_of(context, db, context.caller.project_id, user_id)
    allowance(limits, "key_pairs", keypairs.count(db, user_id), each=1, least=1, most=1)


def fingerprint(kind: KeyType, public_key: str) -> str:
    """As Nova's: MD5 of the first SSH key, SHA-1 of a certificate. Raises if it is no such key."""
    if "PRIVATE KEY-----" in public_key:
        raise Invalid("Keypair data is invalid: it holds a private key. Give the public key alone.")
    which = ""
    try:
        if kind is KeyType.X509:
            (certificate,) = x509.load_pem_x509_certificates(public_key.encode())
            der = certificate.public_bytes(serialization.Encoding.DER)
            return hashlib.sha1(der, usedforsecurity=False).digest().hex(":")
        first, *others = keys_in(public_key)
        if "\n" in first:
            raise ValueError  # it has a certificate in it
        for number, line in enumerate((first, *others), start=1):
            which = f", and key {number} is not" if others else ""
            serialization.load_ssh_public_key(line.encode())
        blob = base64.b64decode(first.split()[1], validate=True)
        return hashlib.md5(blob, usedforsecurity=False).digest().hex(":")
    except (ValueError, UnsupportedAlgorithm, NotImplementedError, x509.InvalidVersion):
        raise Invalid(f"Keypair data is invalid: it must be {_WANTED[kind]}{which}.") from None


def generate(kind: KeyType, user_id: str) -> tuple[str, str]:
    """The public half and the private. It blocks for some tenths of a second."""
    key = rsa.generate_private_key(65537, _RSA_BITS)
    private = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )
    if kind is KeyType.X509:
        return _certificate(key, user_id), private.decode()
    public = key.public_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return f"{public.decode()} Generated-by-Hostler", private.decode()


def _certificate(key: rsa.RSAPrivateKey, user_id: str) -> str:
    name = x509.Name([x509.NameAttribute(x509.NameOID.USER_ID, user_id)])
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now.replace(tzinfo=None),
        not_valid_after=(now + _CERTIFICATE_LIFE).replace(tzinfo=None),
    ).add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH]), critical=False)
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
