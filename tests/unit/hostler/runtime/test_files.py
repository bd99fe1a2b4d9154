import codecs
import os
import stat

import pytest

from hostler.model.errors import ConfigError
from hostler.runtime.files import read_text, replacing, write_private

TEXT = "one\ntwo\ncafé\n"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
)
def test_utf_8_and_marked_utf_16_are_read(tmp_path, mark, encoding, line_end):
    (tmp_path / "a").write_bytes(mark + TEXT.replace("\n", line_end).encode(encoding))
    assert read_text(tmp_path / "a") == TEXT


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (TEXT.encode("latin-1"), 3),
        (TEXT.replace("\n", "\r").encode("mac-roman"), 3),
        (codecs.BOM_UTF8 + TEXT.encode("cp1252"), 3),
        (TEXT.encode("utf-16")[:-1], 3),
        (TEXT.encode("utf-16-le"), 1),
        (TEXT.encode("utf-16-be"), 1),
        (TEXT.encode("utf-32"), 1),
    ],
)
def test_anything_else_is_refused_with_its_line(tmp_path, data, line):
    (tmp_path / "a").write_bytes(data)
    with pytest.raises(ConfigError, match=f"/a, line {line}: not UTF-8; save the file as UTF-8"):
        read_text(tmp_path / "a")


@pytest.mark.parametrize("durable", [True, False])
def test_a_replaced_file_is_private_and_leaves_no_draft(tmp_path, durable):
    (tmp_path / "a").write_text("old and long")
    write_private(tmp_path / "a", "new", durable=durable)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]
    assert stat.S_IMODE((tmp_path / "a").stat().st_mode) == 0o600


def test_a_failed_replacement_changes_nothing(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError, match="full"), replacing(tmp_path / "a") as draft:
        draft.write_text("half")
        raise OSError("full")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_draft_that_a_crash_left_is_not_continued(tmp_path):
    (tmp_path / "draft").write_text("torn")
    write_private(tmp_path / "a", "new", tmp_path / "draft")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"]


def test_the_data_is_synced_before_the_rename_and_the_folder_after(tmp_path, monkeypatch):
    path, synced = tmp_path / "a", []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), path.exists())))
    write_private(path, "new")
    assert [(stat.S_ISDIR(what.st_mode), renamed) for what, renamed in synced] == [
        (False, False),
        (True, True),
    ]
    assert synced[0][0].st_size == 3
