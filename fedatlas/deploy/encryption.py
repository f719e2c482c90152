"""A backup's encryption: AES-256-GCM, under a key that scrypt derives from a passphrase.

The file is a line with the format's version, a random salt and nonce, the ciphertext, and its tag.
"""

import io
import os
import re
import sys
import unicodedata
from getpass import getpass
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.kdf.scrypt import Scrypt

from fedatlas.deploy.keys import read_passphrase
from fedatlas.errors import ConfigError, DataError

FORMAT_VERSION = 1
#: Whoever has the file can try passphrases without limit.
SHORTEST_PASSPHRASE = 12
_FIRST_LINE = re.compile(rb"fedatlas-encrypted (\d{1,9})\n")
_SALT_BYTES, _NONCE_BYTES, _TAG_BYTES, _PART_BYTES = 16, 12, 16, 2**20


def encrypt(content: bytes, passphrase: str) -> bytes:
    line, salt_and_nonce = b"fedatlas-encrypted %d\n" % FORMAT_VERSION, os.urandom(_SALT_BYTES + _NONCE_BYTES)
    encryptor, out = _cipher(passphrase, salt_and_nonce).encryptor(), io.BytesIO()
    encryptor.authenticate_additional_data(line)
    out.write(line + salt_and_nonce)
    _pass_through(encryptor, memoryview(content), out)
    out.write(encryptor.finalize() + encryptor.tag)
    return out.getvalue()


def decrypted(file: Path, passphrase_file: Path | None) -> bytes:
    """Return the file's plain content. Backups of release 0.1.0 are not encrypted, and come back as they are."""
    content = file.read_bytes()
    if not (line := _FIRST_LINE.match(content)):
        return content
    if (version := int(line[1])) != FORMAT_VERSION:
        raise DataError(f"{file} has format {version}, from a newer FedAtlas: upgrade to read it.")
    start = line.end() + _SALT_BYTES + _NONCE_BYTES
    if len(content) < start + _TAG_BYTES:
        raise DataError(f"{file} is damaged: it was cut short.")
    passphrase = _passphrase(passphrase_file, f"Passphrase of {file}: ")
    decryptor, out = _cipher(passphrase, content[line.end() : start]).decryptor(), io.BytesIO()
    decryptor.authenticate_additional_data(line[0])
    _pass_through(decryptor, memoryview(content)[start:-_TAG_BYTES], out)
    try:
        out.write(decryptor.finalize_with_tag(content[-_TAG_BYTES:]))
    except InvalidTag:
        raise DataError(f"{file} is damaged, or the passphrase is wrong.") from None
    return out.getvalue()


def new_passphrase(file: Path | None) -> str:
    """The file's first line, or what is typed twice at the terminal."""
    passphrase = _passphrase(file, "Passphrase for the backup: ")
    if len(passphrase) < SHORTEST_PASSPHRASE:
        raise ConfigError(f"A backup's passphrase needs at least {SHORTEST_PASSPHRASE} characters.")
    if not file and _passphrase(None, "The same again: ") != passphrase:
        raise ConfigError("The two passphrases differ. No backup was made.")
    return passphrase


def _passphrase(file: Path | None, prompt: str) -> str:
    """Read or ask for a passphrase, and normalise it so that a saved one and a typed one agree on any system."""
    if line := read_passphrase(file):
        text = line.decode(errors="replace").strip()
        if "\N{REPLACEMENT CHARACTER}" in text or "\0" in text:
            raise ConfigError(f"{file} is not UTF-8 text. Save it as that.")
    elif sys.stdin.isatty():
        text = getpass(prompt).strip()
    else:
        raise ConfigError("A backup is encrypted with a passphrase: give --passphrase-file, or use a terminal.")
    return unicodedata.normalize("NFKC", text)


def _cipher(passphrase: str, salt_and_nonce: bytes) -> Cipher[modes.GCM]:
    """The costs are part of the format. One derivation takes 128 MB."""
    key = Scrypt(salt_and_nonce[:_SALT_BYTES], length=32, n=2**17, r=8, p=1).derive(passphrase.encode())
    return Cipher(algorithms.AES256(key), modes.GCM(salt_and_nonce[_SALT_BYTES:]))


def _pass_through(context: CipherContext, content: memoryview, out: io.BytesIO) -> None:
    """Pass the content through the cipher in parts, so that no third copy of a large backup is in memory."""
    for start in range(0, len(content), _PART_BYTES):
        out.write(context.update(content[start : start + _PART_BYTES]))
