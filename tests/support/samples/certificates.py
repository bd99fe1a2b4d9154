"""A certificate authority of the test's own."""

import datetime
import ipaddress
import secrets
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_DAY = datetime.timedelta(days=1)


class Identity(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """`file` is its own certificate, which it keeps in `folder` with those that it issues."""

    def __init__(self, folder):
        self._folder = Path(folder, f"ca-{secrets.token_hex(4)}")
        self._folder.mkdir()
        self._name = _subject(self._folder.name)
        self._key = ec.generate_private_key(ec.SECP256R1())
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.file = self._folder / "ca.pem"
        self.file.write_bytes(
            self._sign(self._name, self._key, 1, x509.BasicConstraints(True, 0), usage)
        )

    def issue(self, name, days=1, passphrase=None):
        """For a server or a client. `name` is a host name, an address or a user."""
        try:
            alternative = x509.IPAddress(ipaddress.ip_address(name))
        except ValueError:
            alternative = x509.DNSName(name)
        key = ec.generate_private_key(ec.SECP256R1())
        stem = self._folder / secrets.token_hex(4)
        identity = Identity(stem.with_suffix(".pem"), stem.with_suffix(".key"))
        identity.cert.write_bytes(
            self._sign(_subject(name), key, days, x509.SubjectAlternativeName([alternative]))
        )
        encryption = (
            serialization.BestAvailableEncryption(passphrase)
            if passphrase
            else serialization.NoEncryption()
        )
        identity.key.touch(0o600)
        identity.key.write_bytes(
            key.private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption
            )
        )
        return identity

    def _sign(self, subject, key, days, *extensions):
        now = datetime.datetime.now(datetime.UTC)
        builder = x509.CertificateBuilder(
            self._name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - 30 * _DAY,
            now + days * _DAY,
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)


def _subject(name):
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
