"""Brings an index of ours up to date with the files of a folder."""

from coordinator.vcs.git import Git, joined
from coordinator.vcs.spelling import Spelling, ignores_case


async def differing(git: Git) -> list[str]:
    """The files that are not as the index has them. A nested repository ends in a slash."""
    return await git.paths("ls-files", "-z", "--others", "--modified", "--exclude-standard")


async def _drop_old_spellings(git: Git) -> None:
    """git would not notice a rename that changes only case, since the old name still works."""
    spelling = Spelling(git.files)
    renamed = [path for path in await git.paths("ls-files", "-z") if not spelling.is_exact(path)]
    if renamed:
        await git("update-index", "-z", "--force-remove", "--stdin", stdin=joined(renamed))


async def scan(git: Git, *, skip_unreadable: bool = False) -> None:
    """Bring the index up to date with all files that are not ignored."""
    if ignores_case(git.files):
        await _drop_old_spellings(git)
    entered: set[str] = set()
    while found := await differing(git):
        if not (nested := {path for path in found if path.endswith("/")} - entered):
            await git.attempt(
                "add", "--all", "--ignore-errors", allow=[1] if skip_unreadable else []
            )
            return
        # git would record only a nested repository's commit, and lose the files in it. It enters
        # a folder that the index has an entry under, and `add` then drops that entry.
        blob = await git.line("hash-object", "-w", "--stdin")
        entries = (f"100644 {blob}\t{path}.subagents-entry" for path in nested)
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        entered |= nested
