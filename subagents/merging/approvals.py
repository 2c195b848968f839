"""Finds the changes that need the user's approval before they land, and asks for it."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from coordinator import Host
from coordinator.vcs.changes import Change
from subagents.merging.combining import Candidates, MergeRefusal
from subagents.merging.entries import Saved
from subagents.merging.notices import listed
from subagents.merging.own_work import OwnWork
from subagents.merging.repository import Repository


class Approved(NamedTuple):
    """The paths whose changes the user has approved."""

    configuration: frozenset[str] = frozenset()
    uncommitted: frozenset[str] = frozenset()


class Approvals:
    """Asks the user to approve the changes of the children whose owner works in `folder`."""

    def __init__(self, host: Host, repository: Repository, folder: Path) -> None:
        self._host = host
        self._repository = repository
        self._folder = folder
        self._store = repository.storage.store

    async def ask(self, label: str, candidates: Candidates, *, into_files: bool) -> Approved:
        """Ask about all of a merge at once. The caller holds no lock, since this may take long."""
        own = await OwnWork.at_head(self._repository)
        guarded, at_risk = set[str](), set[str]()
        works = {(work.id, work.tree): work for each in candidates.values() for work in each}
        for work in works.values():
            changes = await self._store.changes(work.base, work.tree)
            guarded.update(self._configuration_in(changes))
            if into_files:
                at_risk.update(await own.at_risk(changes))
            own.note(changes)
        return Approved(
            await self._confirm(
                f"Let {label} change hooks or agent configuration?",
                "These files make programs run code, or the project denies changing them",
                guarded,
            ),
            await self._confirm(
                f"Let {label} delete or revert your uncommitted work?",
                "Your changes to these files are in no commit",
                at_risk,
            ),
        )

    def unapproved_configuration(
        self, changes: list[Change], approved: Approved
    ) -> MergeRefusal | None:
        paths = [p for p in self._configuration_in(changes) if p not in approved.configuration]
        return MergeRefusal("configuration", paths) if paths else None

    async def flags_for(self, saved: Saved, *, into_files: bool) -> list[str]:
        """What a child's report says of the questions that its merge will raise."""
        flags = []
        changes = await self._store.changes(saved.work.base, saved.work.tree)
        guarded = self._configuration_in(changes)
        if guarded:
            flags.append(f"merging it needs approval for {listed(guarded)}")
        if not into_files:
            return flags
        own = OwnWork(self._repository, await self._repository.committed(saved.head))
        for work in saved.built_on:
            own.note(await self._store.changes(work.base, work.tree))
        at_risk = await own.at_risk(changes)
        if at_risk:
            flags.append(
                "merging it needs approval, since it deletes or reverts the user's uncommitted "
                f"work in {listed(at_risk)}"
            )
        return flags

    async def _confirm(self, title: str, why: str, paths: set[str]) -> frozenset[str]:
        if paths and await self._host.ui.confirm(title, f"{why}: {listed(sorted(paths))}"):
            return frozenset(paths)
        return frozenset()

    def _configuration_in(self, changes: Iterable[Change]) -> list[str]:
        paths = (change.path for change in changes)
        return self._host.machine.configuration_among(paths, self._repository.top, self._folder)
