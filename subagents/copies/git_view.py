"""A copy's `.git`, which shows the child what the user's git shows the user."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from coordinator.disk import read_if_there, remove
from coordinator.vcs.git import Git, commit_at, head_ref, init_git_folder

_SHOWN = re.compile(
    r"core\.(autocrlf|eol|safecrlf|filemode|symlinks|ignorecase|precomposeunicode|whitespace"
    r"|sparsecheckout|sparsecheckoutcone|quotepath|abbrev)|index\.sparse|(filter|diff|status)\..+"
    r"|branch\..+\.merge|remote\..+\.fetch"
)
_UPSTREAM = re.compile(r"branch\..+\.remote\n[\w.-]+")
"""Only a remote's name. Its address can hold a token."""


@dataclass(frozen=True, slots=True)
class GitView:
    """What a copy takes over from the user's repository, besides objects."""

    hashing: str
    head: str
    """The commit; empty before the first."""
    branch: str
    """The full name of HEAD's branch; empty if it is detached."""
    refs: bytes
    """Branches and tags, in the format of `packed-refs`."""
    shallow: bytes
    ignore: bytes
    """The patterns that lie outside the work tree."""
    config: bytes
    files: Mapping[str, bytes]
    """The index, and what else decides how git reads the work tree."""
    staged: frozenset[str]
    """The blobs that only the index names."""

    def at(self, commit: str) -> "GitView":
        """The same repository with HEAD detached there, and nothing staged."""
        files = {name: data for name, data in self.files.items() if name == "info/attributes"}
        return replace(self, head=commit, branch="", files=files, staged=frozenset())

    @property
    def needs_index(self) -> bool:
        return bool(self.head) and "index" not in self.files

    def lay_out(self, folder: Path, objects: Sequence[Path]) -> None:
        """Make `folder` this repository. If it `needs_index`, that is still to be written."""
        remove(folder)
        head = f"ref: {self.branch}" if self.branch else self.head
        init_git_folder(folder, self.hashing, borrow=objects, shallow=self.shallow, head=head)
        files = {
            "info/attributes": b"",
            **self.files,
            "config": (folder / "config").read_bytes() + self.config,
            "packed-refs": self.refs,
            "info/exclude": self.ignore,
        }
        for name, data in files.items():
            (folder / name).write_bytes(data)


async def read_view(
    git: Git, own: Path, common: Path, hashing: str, shallow: bytes, ignore: bytes
) -> GitView:
    """`own` is the work tree's git folder, and `common` the one that linked work trees share."""
    kinds = ("refs/heads", "refs/remotes", "refs/tags")
    refs = await git("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
    head = await commit_at(git, "HEAD")
    branch = await head_ref(git)
    if head:
        headers = await git.paths("diff-index", "--cached", "-z", "--no-renames", head)
        staged = [header.split()[1:4:2] for header in headers[::2]]
    else:
        staged = [entry.split()[:2] for entry in await git.paths("ls-files", "-z", "--stage")]
    names = ["index", "info/sparse-checkout", *(path.name for path in own.glob("sharedindex.*"))]
    files = {name: read_if_there(own / name) for name in names}
    files["info/attributes"] = read_if_there(common / "info/attributes")
    return GitView(
        hashing,
        head,
        branch,
        refs,
        shallow,
        ignore,
        _config(await git.paths("config", "--list", "-z")),
        {name: data for name, data in files.items() if data},
        frozenset(blob for mode, blob in staged if mode.startswith(("10", "12"))),
    )


def _config(entries: Sequence[str]) -> bytes:
    lines = []
    for entry in entries:
        key, has_value, value = entry.partition("\n")
        if _SHOWN.fullmatch(key) or _UPSTREAM.fullmatch(entry):
            section, *middle, name = key.split(".")
            heading = f"{section} {_quoted('.'.join(middle))}" if middle else section
            lines.append(f"[{heading}]\n{name} = {_quoted(value) if has_value else 'true'}\n")
    return os.fsencode("".join(lines))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'[\\"]', r"\\\g<0>", text).replace("\n", "\\n") + '"'
