"""A backup's encryption: Fernet, under a key that scrypt derives from a passphrase.

The file is a line with the format's version, a random salt, and one Fernet token.
"""

import base64
import os
import re
import sys
from getpass import getpass
from pathlib import Path

from cryptography.fernet import Fernet, InvalidToken
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fedatlas.deploy.keys import read_passphrase
from fedatlas.errors import ConfigError, DataError

FORMAT_VERSION = 1
#: Whoever has the file can try passphrases without limit.
SHORTEST_PASSPHRASE = 12
_HEADER = re.compile(rb"fedatlas-encrypted (\d{1,9})\n")
_SALT_BYTES = 16


def encrypt(content: bytes, passphrase: bytes) -> bytes:
    salt = os.urandom(_SALT_BYTES)
    return b"fedatlas-encrypted %d\n" % FORMAT_VERSION + salt + _cipher(passphrase, salt).encrypt(content)


def decrypted(file: Path, passphrase_file: Path | None) -> bytes:
    """A file that is not encrypted, as the backups of release 0.1.0 are not, is returned as it is."""
    content = file.read_bytes()
    if not (header := _HEADER.match(content)):
        return content
    if (version := int(header[1])) != FORMAT_VERSION:
        raise DataError(f"{file} has format {version}, from a newer FedAtlas: upgrade to read it.")
    passphrase = read_passphrase(passphrase_file) or _ask(f"Passphrase of {file}: ")
    start = header.end() + _SALT_BYTES
    try:
        return _cipher(passphrase, content[header.end() : start]).decrypt(content[start:])
    except InvalidToken:
        raise DataError(f"{file} is damaged, or the passphrase is wrong.") from None


def new_passphrase(file: Path | None) -> bytes:
    """The file's first line, or what is typed twice at the terminal."""
    passphrase = read_passphrase(file) or _ask("Passphrase for the backup: ")
    if len(passphrase.decode(errors="replace")) < SHORTEST_PASSPHRASE:
        raise ConfigError(f"A backup's passphrase needs at least {SHORTEST_PASSPHRASE} characters.")
    if not file and _ask("The same again: ") != passphrase:
        raise ConfigError("The two passphrases differ. No backup was made.")
    return passphrase


def _ask(prompt: str) -> bytes:
    if not sys.stdin.isatty():
        raise ConfigError("A backup is encrypted with a passphrase: give --passphrase-file, or use a terminal.")
    return getpass(prompt).encode()


def _cipher(passphrase: bytes, salt: bytes) -> Fernet:
    """The costs are part of the format. One derivation takes 128 MB."""
    return Fernet(base64.urlsafe_b64encode(Scrypt(salt, length=32, n=2**17, r=8, p=1).derive(passphrase)))
