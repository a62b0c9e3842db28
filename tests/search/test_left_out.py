"""What a search must not show, and what must not stay in its cache."""

import shutil

import pyarrow.parquet as pq
import pytest
from helpers import write_lines

from utils import DocumentIndex
from utils.text.passages import PassageSize

KEY = "-----BEGIN RSA PRIVATE KEY-----\n" + "A1b+" * 16 + "\n-----END RSA PRIVATE KEY-----\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("notes.txt", "hr/pay.txt", "notes [draft].txt"):
        write_lines(tmp_path / "e" / name, [f"The text of {name}."])
    return tmp_path / "e"


def names(index):
    return sorted(map(index.relative_name, index))


def test_secrets_and_links_are_named_and_can_be_named_back_in(folder, caplog):
    usual, secrets = names(DocumentIndex(folder)), ["passwords.txt", "Credentials (1).txt", "secrets.md"]
    secrets += ["wifi-password.txt", "recovery_codes.txt"]
    for name in [*secrets, "password-policy.md", "server_tokens.md", "../outside/a.txt"]:
        write_lines(folder / name, ["hunter2"])
    (folder / "deploy.txt").write_text(f"For the server:\n{KEY}")
    (folder / "keys.md").write_text("A key starts with `-----BEGIN RSA PRIVATE KEY-----`.")
    (folder / "file.txt").symlink_to(folder / "../outside/a.txt")
    (folder / "more").symlink_to(folder / "../outside")
    left_out = [*secrets, "deploy.txt", "file.txt", "more"]
    assert names(DocumentIndex(folder)) == sorted([*usual, "password-policy.md", "server_tokens.md", "keys.md"])
    assert [name for name in left_out if f"/e/{name}" not in caplog.text] == []
    caplog.clear()
    assert len(DocumentIndex([folder, *(folder / name for name in left_out[:-1])])) == len(usual) + 10
    assert "like a secret" not in caplog.text


@pytest.mark.parametrize(
    "pattern", ["./e/hr", "e/hr/", "hr", "hr/*", "**/hr", "{}/hr", "{}/h*/*.txt", "e/../e/hr/pay.txt"]
)
@pytest.mark.parametrize("root", ["./e", "{}"])
def test_exclude_takes_a_path_however_it_is_written(folder, caplog, pattern, root):
    index = DocumentIndex(root.format(folder), exclude=[pattern.format(folder), "notes [draft].txt", "nothing"])
    assert names(index) == ["notes.txt"] and "--exclude nothing matches nothing" in caplog.text


def test_exclude_also_takes_files_that_a_shell_has_listed(folder):
    assert list(DocumentIndex(["e/notes.txt", "e/hr"], exclude=["e/hr"])) == ["e/notes.txt"]


def cached_text(cache):
    tables = [pq.read_table(path) for path in cache.rglob("*.parquet")]
    return " ".join(text for table in tables for text in table["text"].to_pylist())


def test_a_deleted_documents_text_leaves_every_index(folder, tmp_path):
    cache = {"cache_dir": tmp_path / "cache"}
    old = write_lines(tmp_path / "cache/qa_experts_documents" / ("0" * 32) / "documents.npz", ["An earlier release's."])
    for documents, exclude in [(folder, []), (folder, ["*draft*"]), ("e", ["notes.txt"]), (folder / "hr", [])]:
        DocumentIndex(documents, exclude=exclude, **cache)
    DocumentIndex(folder, PassageSize(50, 0), **cache)
    assert not old.exists() and cached_text(tmp_path / "cache").count("hr/pay") == 2  # In e and in e/hr.
    shutil.rmtree(folder / "hr")
    DocumentIndex(folder, exclude=["*draft*"], **cache)
    assert cached_text(tmp_path / "cache").strip() == '"The text of notes.txt."'
