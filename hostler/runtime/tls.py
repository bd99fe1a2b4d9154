"""Certificate files and TLS contexts, with errors that name the option to mend."""

import ssl
from pathlib import Path
from typing import NamedTuple

from hostler.model.errors import ConfigError

_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a host name and for an address
_UNKNOWN_SIGNERS = (2, 7, 18, 19, 20, 21)
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG")


class PemFile(NamedTuple):
    path: str | None
    option: str  # as the user wrote it: "[api] ssl_cert_file"


def server_context(cert: PemFile, key: PemFile) -> ssl.SSLContext:
    context = _context(ssl.PROTOCOL_TLS_SERVER)
    context.options |= ssl.OP_NO_RENEGOTIATION
    _load_identity(context, cert, key)
    return context


def client_context(ca: PemFile, cert: PemFile, key: PemFile) -> ssl.SSLContext:
    """It verifies the server and its name, against the system's authorities if `ca` names none."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT)
    if ca.path:
        _load_certificates(context, ca)
    else:
        context.load_default_certs()
    _load_identity(context, cert, key)
    return context


def explain(error: BaseException, ca_option: str) -> str | None:
    """What went wrong in TLS, if that is what lies under a library's error."""
    cause: BaseException | None = error
    found = None
    while cause is not None:
        if isinstance(cause, ssl.SSLError) and (text := _explain(cause, ca_option)):
            found = text  # the innermost came first, and the others are of the clean-up
        cause = cause.__cause__ or cause.__context__
    return found


def _explain(error: ssl.SSLError, ca_option: str) -> str | None:
    if isinstance(error, ssl.SSLCertVerificationError):
        detail = error.verify_message.rstrip(".")
        if error.verify_code in _NAME_MISMATCHES:
            return f"its certificate is for another name ({detail}); use a name that it lists"
        if error.verify_code in _UNKNOWN_SIGNERS:
            return f"its certificate is not from a trusted authority ({detail}); check {ca_option}"
        return f"its certificate is not valid ({detail})"
    reason = getattr(error, "reason", None) or ""
    if reason in _NOT_TLS:
        return "it does not speak TLS on that port"
    if reason.endswith("CERTIFICATE_REQUIRED"):
        return "it asks for a client certificate, and none is set"
    if "ALERT" in reason:
        alert = reason.partition("ALERT_")[2].replace("_", " ").lower()
        return f"it refused the TLS handshake ({alert}); check this client's certificate"
    return None


def _context(side: ssl._SSLMethod) -> ssl.SSLContext:
    context = ssl.SSLContext(side)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    return context


def _load_certificates(context: ssl.SSLContext, file: PemFile) -> None:
    _require_readable(file)
    try:
        context.load_verify_locations(file.path)
    except OSError:
        raise ConfigError(f"{file.option}: {file.path} holds no PEM certificate") from None


def _load_identity(context: ssl.SSLContext, cert: PemFile, key: PemFile) -> None:
    if not cert.path:
        if key.path:
            raise ConfigError(f"{key.option} needs {cert.option}")
        return
    # OpenSSL would not say which of the two files it cannot read.
    _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert)
    key_path = key.path or cert.path
    _require_readable(PemFile(key_path, key.option))

    def refuse_passphrase() -> str:
        raise ConfigError(f"{key.option}: the key in {key_path} is encrypted; give one that is not")

    try:
        context.load_cert_chain(cert.path, key_path, refuse_passphrase)
    except OSError as error:
        reason = getattr(error, "reason", None) or ""
        if "MISMATCH" in reason or reason == "NO_CERTIFICATE_ASSIGNED":
            raise ConfigError(f"{key.option}: {key_path} is not the key of {cert.path}") from None
        if "TOO_" in reason:
            raise ConfigError(f"{cert.option}: {cert.path} is too weak ({reason})") from None
        raise ConfigError(f"{key.option}: {key_path} holds no PEM private key") from None


def _require_readable(file: PemFile) -> None:
    try:
        Path(file.path or "").open("rb").close()
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"{file.option}: cannot read {file.path}: {reason}") from None
