"""Which files usually hold secrets, and how the secrets are read from each kind."""

import os
import re
from collections.abc import Callable, Iterator
from typing import TypeAlias

from coordinator.redaction.recognising import marks_secret
from coordinator.redaction.shapes import PRIVATE_KEY, find_shape

Entries: TypeAlias = Iterator[tuple[str, str]]
"""Names and values, which `secrets_in` judges as it does variables."""
Reader: TypeAlias = Callable[[str], Entries]

_TEMPLATES = (".example", ".sample", ".template", ".dist")
_ENV_STARTS = (".env.", ".env-", ".env_", ".envrc", ".dev.vars")
_KEY_NAMES = {
    ".vault-token", ".vault_pass", ".vault_pass.txt", ".vault-password",
    "id_rsa", "id_ecdsa", "id_ed25519",
}  # fmt: skip
_SETTINGS_NAMES = {
    ".npmrc", ".yarnrc.yml", ".pypirc", ".git-credentials", "auth.json", "credentials",
    "database.yml", "gradle.properties", "key.properties", "keystore.properties",
    "local.properties", "local.settings.json",
}  # fmt: skip
_SETTINGS_ENDINGS = (".json", ".yml", ".yaml", ".toml", ".ini")
_SETTINGS_WORDS = r"(?i)secret|credential|service[-_]?account|adminsdk|(?:^|[-_])key\.json"
_ENV_ENTRY = (
    r"(?m)^[ \t]*(?:#[ \t]*)?(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*"
    r"""(?:"((?:\\[\s\S]|[^"\\])*+)"|'([^']*+)'|(.*))"""
)
_SETTING_NAME = r"""(?<![\w.-])([\w.-]++)["']?[ \t]*+[=:][ \t]*+"""
_SETTING_VALUE = r""""((?:\\.|[^"\\\n]){0,9999}+)"|'([^'\n]{0,9999}+)'|([^\s,]{0,999})"""
_NAMES_A_SECRET = r"(?i)^key$|(?:name|id|arn|path|file|uri|url|type|alias|ref)$|public"
"""A setting such as `key_name` says which secret to use, and does not hold it."""


def reader_for(path: str) -> Reader | None:
    """How to read the file, if its name is a usual one for a file with secrets."""
    name = os.path.basename(path)
    if name.endswith(_TEMPLATES):
        return None
    if name.startswith(_ENV_STARTS) or name.endswith(".env"):
        return read_env
    if name in _KEY_NAMES or name.endswith((".key", ".pem", ".p8")):
        return read_key
    if name in (".netrc", "_netrc"):
        return read_netrc
    if name in _SETTINGS_NAMES or name.endswith((".tfvars", ".tfvars.json")):
        return read_settings
    if name.endswith(_SETTINGS_ENDINGS) and re.search(_SETTINGS_WORDS, name):
        return read_settings
    return None


def read_env(text: str) -> Entries:
    """Entries in comments count too: an old key is often still a good one."""
    for name, double, single, bare in re.findall(_ENV_ENTRY, text):
        yield name, double or single or re.split(r"\s#", bare)[0]
        if "\\" in double:
            yield name, re.sub(r'\\(["\\$])', r"\1", double)


def read_key(text: str) -> Entries:
    """The file is one secret, as Rails' `master.key` is, or holds a private key."""
    if re.fullmatch(r"[!-~]{8,999}", text.strip()):
        yield "KEY", text
    for line in find_shape(PRIVATE_KEY, text):
        yield "KEY", line.secret


def read_netrc(text: str) -> Entries:
    return (("PASSWORD", value) for value in re.findall(r"\bpassword\s+(\S+)", text))


def read_settings(text: str) -> Entries:
    """Reads `name = value` and `name: value`, which covers JSON, YAML, TOML, INI and HCL."""
    value_pattern = re.compile(_SETTING_VALUE)
    for setting in re.finditer(_SETTING_NAME, text):
        name = "NPM_AUTH" if setting[1] == "_auth" else setting[1]
        if marks_secret(name) and not re.search(_NAMES_A_SECRET, name):
            value = value_pattern.match(text, setting.end())
            assert value  # it may be empty
            yield name, "".join(value.groups(""))
    yield from read_addresses(text)


def read_addresses(text: str) -> Entries:
    """Addresses and headers, as entries with no name, so that only a password inside counts."""
    return (("", found) for found in re.findall(r"(?i)://\S+|authorization:.*", text))
