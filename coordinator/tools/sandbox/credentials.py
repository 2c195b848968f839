"""The files in which the usual tools, and the coordinator, keep keys, tokens and passwords."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from coordinator.files import is_settled, stamp_of
from coordinator.tools.sandbox.layers import within

_IN_HOME = (
    ".ssh", ".gnupg", ".aws", ".azure", ".kube", ".oci", ".password-store", ".netrc",
    ".git-credentials", ".pgpass", ".my.cnf", ".pypirc", ".vault-token", ".s3cfg", ".boto",
    ".databrickscfg", ".docker/config.json", ".gem/credentials", ".cargo/credentials",
    ".cargo/credentials.toml", ".composer/auth.json", ".pulumi/credentials.json", ".terraformrc",
    ".terraform.d/credentials.tfrc.json", ".kaggle", ".huggingface/token",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".local/share/keyrings",
    ".local/share/uv/credentials", ".local/share/opencode/auth.json", ".claude.json",
    ".claude/.credentials.json", ".codex/auth.json", ".gemini/oauth_creds.json",
    ".pi/agent/auth.json", ".pi/agent/models.json", ".bash_history", ".zsh_history", ".mozilla",
    "Library/Keychains", "Library/Cookies",
)  # fmt: skip
_IN_CONFIG = (
    "gcloud", "gh/hosts.yml", "glab-cli", "hub", "git/credentials", "github-copilot", "op", "doctl",
    "rclone", "sops", "containers/auth.json", "composer/auth.json", "pypoetry/auth.toml",
    "google-chrome", "chromium",
)  # fmt: skip
_OURS = ("auth.json", "models.json", "mcp.json", "mcp-auth", "checkpoints", "writes")
_NAMED_BY = (
    "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE", "AZURE_CONFIG_DIR",
    "CLOUDSDK_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS", "GNUPGHOME", "KUBECONFIG", "NETRC",
    "PGPASSFILE", "HF_TOKEN_PATH", "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY",
    "DASK_DISTRIBUTED__COMM__TLS__WORKER__KEY", "DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__KEY",
)  # fmt: skip
_IN_NAMED_FOLDER = {
    "CARGO_HOME": "credentials.toml",
    "CLAUDE_CONFIG_DIR": ".credentials.json",
    "CODEX_HOME": "auth.json",
    "DOCKER_CONFIG": "config.json",
    "GH_CONFIG_DIR": "hosts.yml",
    "HF_HOME": "token",
}
_SETTINGS = (".npmrc", ".yarnrc.yml", ".m2/settings.xml", ".gradle/gradle.properties")
"""Builds need these for their mirrors, so they count only if they hold a secret."""
_SECRET = re.compile(rb"(?i)(?:auth|authIdent|token|password)[\"']?[ \t]*[=:>][ \t\"']*[^\s$<\"']")
_Stamp: TypeAlias = int | None


class CredentialFiles:
    """Each read asks for them, so they are looked for only when a place on the way changes."""

    def __init__(self, env: Mapping[str, str], home: str, ours: str | None) -> None:
        """`ours` is the coordinator's own folder."""
        self._home = home
        self._candidates = list(_candidates(env, home, ours))
        self._settings = [f"{home}/{name}" for name in _SETTINGS]
        self._last: _Search | None = None

    def now(self) -> tuple[str, ...]:
        """Those that exist, with links resolved."""
        if (last := self._last) and last.still_holds():
            return last.found
        began = time.time_ns()
        named = [*self._candidates, *filter(_holds_secret, self._settings)]
        present = [path for path in named if os.access(path, os.F_OK)]
        links = [link for path in present for link in _links_in(path)]
        real = (p for p in map(os.path.realpath, [*present, *links]) if not within(self._home, p))
        found = tuple(path for path in real if os.path.isfile(path) or os.path.isdir(path))
        watched = {*map(_nearest_entry, [*self._candidates, *self._settings]), *links}
        infos = {path: _stat(path) for path in watched}
        stamps = {path: _stamp(info) for path, info in infos.items()}
        above = {str(folder) for path in found for folder in Path(path).parents}
        sure = all(is_settled(info.st_ctime_ns, began) for info in infos.values() if info)
        self._last = _Search(found, stamps, above) if sure else None
        return found


class _Search:
    def __init__(self, found: tuple[str, ...], stamps: dict[str, _Stamp], above: set[str]) -> None:
        self.found, self._stamps, self._above = found, stamps, above

    def still_holds(self) -> bool:
        same = all(_stamp(_stat(path)) == stamp for path, stamp in self._stamps.items())
        return same and not any(map(os.path.islink, self._above))


def _candidates(env: Mapping[str, str], home: str, ours: str | None) -> Iterator[str]:
    yield from (f"{home}/{name}" for name in _IN_HOME)
    for folder in {f"{home}/.config", env.get("XDG_CONFIG_HOME") or f"{home}/.config"}:
        yield from (f"{folder}/{name}" for name in _IN_CONFIG)
    for folder in {f"{home}/.coordinator", ours or f"{home}/.coordinator"}:
        yield from (f"{folder}/{name}" for name in _OURS)
    for variable in _NAMED_BY:
        yield from filter(os.path.isabs, env.get(variable, "").split(os.pathsep))
    yield from (f"{env[name]}/{file}" for name, file in _IN_NAMED_FOLDER.items() if env.get(name))


def _links_in(folder: str) -> list[str]:
    """As dotfile managers make them."""
    with suppress(OSError), os.scandir(folder) as entries:
        return [entry.path for entry in entries if entry.is_symlink()]
    return []


def _nearest_entry(path: str) -> str:
    """The path, or else the folder that changes when it comes to be."""
    while not os.access(path, os.F_OK, follow_symlinks=False) and path.strip("/"):
        path = os.path.dirname(path)
    return path


def _stat(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _stamp(info: os.stat_result | None) -> _Stamp:
    return None if info is None else stamp_of(info)


def _holds_secret(path: str) -> bool:
    with suppress(OSError), open(path, "rb") as file:
        return bool(_SECRET.search(file.read(1 << 20)))
    return False
