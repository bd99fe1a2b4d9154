"""Checking, fingerprinting and making keys."""

import base64
import hashlib
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.x509.oid import ExtendedKeyUsageOID

from hostler.model.errors import Invalid
from hostler.model.keypairs import KeyType

_RSA_BITS = 3072
_CERTIFICATE_LIFE = timedelta(days=3650)
_WANTED = {
    KeyType.SSH: "one line in OpenSSH's format, as in ~/.ssh/id_ed25519.pub",
    KeyType.X509: "one X.509 certificate in PEM format",
}


def cleaned(text: str) -> str:
    """Without what an editor may have added to its file."""
    return text.removeprefix("\ufeff").replace("\r\n", "\n").lstrip()


def fingerprint(kind: KeyType, public_key: str) -> str:
    """As Nova's: MD5 of an SSH key, SHA-1 of a certificate. Raises if it is no such key."""
    if "PRIVATE KEY-----" in public_key:
        raise Invalid("Keypair data is invalid: it holds a private key. Give the public key alone.")
    try:
        if kind is KeyType.X509:
            (certificate,) = x509.load_pem_x509_certificates(public_key.encode())
            der = certificate.public_bytes(serialization.Encoding.DER)
            return hashlib.sha1(der, usedforsecurity=False).digest().hex(":")
        (line,) = public_key.strip().splitlines()  # a second would be a second key to sshd
        serialization.load_ssh_public_key(line.encode())
        blob = base64.b64decode(line.split()[1], validate=True)
        return hashlib.md5(blob, usedforsecurity=False).digest().hex(":")
    except (ValueError, UnsupportedAlgorithm, NotImplementedError, x509.InvalidVersion):
        raise Invalid(f"Keypair data is invalid: it must be {_WANTED[kind]}.") from None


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
