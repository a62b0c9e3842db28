"""What tells a secret from a document: a file's name, or a private key in its text."""

import re

from ..text.nesting import names

SECRET = re.compile(
    r"credentials|secrets?|tokens?|passwords?|passphrases?|passcodes?|passwd|pwds?|creds|logins|keychain|htpasswd"
    r"|(api|access|secret|private|ssh|gpg|license|licence|recovery)keys?|(recovery|backup|2fa|pin)codes?"
    r"|(seed|recovery)phrases?|id(rsa|dsa|ecdsa|ed25519)"
)
# Words that leave a name as secret as it was.
FILLERS = names("copy of my our the and old new final backup bak list lists file sheet export wifi wi fi bank v txt")
# Words of a text about secrets, which holds none.
OF_A_GUIDE = re.compile(
    r"how|your?|about|why|what|on|to|a|(re)?set.*|chang.*|choos.*|creat.*|forgot.*|lost|us(e|ing)|manag.*|stor(e|ing)|rotat.*|strong"
)
OF_A_MANUAL = names(
    "md markdown mdx html htm xhtml rst adoc pdf pptx eml"
)  # Its pages have names like server_tokens.md.
OF_KEYS = names("pem key p12 pfx ppk kdbx kdb jks keystore env")

# A manual may quote the first line of a key. A real one starts its file, or has its Base64 below.
KEY_HEADER = r"(?:-----BEGIN [A-Z0-9 ]*PRIVATE KEY|---- BEGIN SSH2 [A-Z ]*PRIVATE KEY|PuTTY-User-Key-File)"
PRIVATE_KEY = re.compile(rf"\A\s*{KEY_HEADER}|{KEY_HEADER}.{{0,300}}?[A-Za-z0-9+/]{{40}}", re.DOTALL)
MAY_BE_SECRET = re.compile(r"cred|secret|token|pass|pwd|login|key|code|phrase|sa|25519|shadow|\.(p|kdb|jks|env)", re.I)


def is_named_like_a_secret(name: str) -> bool:
    """Whether a name says only "secret", as `Copy of passwords.txt`, or also whose, as `github_token.txt`."""
    if not MAY_BE_SECRET.search(name):  # This runs for every file before every question.
        return False
    stem, dot, suffix = name.removesuffix(".gz").rpartition(".")
    stem, suffix = (stem, suffix.lower()) if dot else (suffix, "")
    words = [word.lower() for word in re.findall(r"(?i:2fa)|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|25519", stem)]
    telling = [word for word in words if word not in FILLERS or (word == "backup" and words[-1] == "codes")]
    starts = [start for start in range(len(telling)) if SECRET.fullmatch("".join(telling[start:]))]
    if suffix in OF_KEYS or starts[:1] == [0] or telling in (["shadow"], ["credential"]):
        return True
    if suffix in OF_A_MANUAL or any(map(OF_A_GUIDE.fullmatch, telling)):
        return False
    is_for_something = len(telling) > 2 and SECRET.fullmatch(telling[0]) and telling[1] == "for"
    return bool(starts or is_for_something or "".join(telling).endswith(("password", "passwords", "apikey")))
