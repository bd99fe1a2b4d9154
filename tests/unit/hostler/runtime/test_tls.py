import pytest

from hostler.model.errors import ConfigError
from hostler.runtime.tls import PemFile, server_context
from tests.support.samples.certificates import Authority


def load(cert, key=None):
    return server_context(PemFile(str(cert), "CERT"), PemFile(key and str(key), "KEY"))


def test_the_file_at_fault_is_named(tmp_path):
    authority = Authority(tmp_path)
    one, other = authority.issue("one"), authority.issue("other")
    locked = authority.issue("locked", passphrase=b"word")
    for files, problem in (
        ((tmp_path / "gone", one.key), "CERT: cannot read .*gone: No such file"),
        ((one.cert, tmp_path), "KEY: cannot read .*: Is a directory"),
        ((one.key, one.cert), "CERT: .* holds no PEM certificate"),
        ((one.cert,), "KEY: .* holds no PEM private key"),
        ((one.cert, other.key), "KEY: .* is not the key of"),
        (locked, "KEY: .* is encrypted"),
    ):
        with pytest.raises(ConfigError, match=problem):
            load(*files)


def test_one_file_from_windows_may_hold_both(tmp_path):
    both = tmp_path / "both.pem"
    text = "".join(path.read_text() for path in Authority(tmp_path).issue("one"))
    both.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert load(both).minimum_version.name == "TLSv1_2"
