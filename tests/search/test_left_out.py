"""What a search must not show, and what must not stay in its cache."""

import shutil

import pyarrow.parquet as pq
import pytest
from helpers import write_lines

from utils import DocumentIndex
from utils.documents.secrets import is_named_like_a_secret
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


SECRETS = """Password List.txt|Copy of passwords.txt|aws_credentials|github_token.txt|secrets.yaml|passwords (2).xlsx.gz
NetflixPassword.docx|Passwords for the office.docx|stripe-api-key.txt|prod.secrets.json|server.pem|id_ed25519
API Keys.md|2FA backup codes.txt|seed phrase.txt|gmailpassword.txt
service-account-credentials.json|WLAN-Passwords_2030.csv"""
GUIDES = """Reset your password.md|Reset your password.docx|How to change passwords.txt|password-policy.txt
gitcredentials.txt|git-credential.txt|server_tokens.md|Forgotten password.docx
tokenizer.txt|Office keys.txt|secretary.docx|Dress codes.txt"""


def test_secrets_are_known_by_the_names_that_people_give_them(tmp_path):
    secrets, guides = (names.replace("\n", "|").split("|") for names in (SECRETS, GUIDES))
    assert [name for name in secrets if not is_named_like_a_secret(name)] == []
    assert list(filter(is_named_like_a_secret, guides)) == []
    for name in ("secrets.yaml", "settings.yaml", "notes.txt"):
        (tmp_path / name).write_text("hunter2")
    assert [list(part) for part in DocumentIndex(tmp_path).current()] == [["notes.txt"], ["settings.yaml"]]


@pytest.mark.parametrize("pattern", ["*.TXT", "HR", "Hr/Pay.txt", "{}/HR/*"])
def test_an_exclusion_holds_in_any_case_of_letters(folder, pattern):
    (folder / "a.md").write_text("Kept.")
    assert "hr/pay.txt" not in names(DocumentIndex(folder, exclude=[pattern.format(folder)]))
