"""Which children and runs a session has, by the anchors in its transcript."""

from collections.abc import Iterator
from typing import TypeVar, cast

from coordinator import Entry, Json, Transcript, UsageError, custom_data
from subagents.items.templates import item_text
from subagents.state import entries
from subagents.state.children import Batch, Child, Limits, Run, Subagent, Workflow, batch_of
from subagents.state.entries import Anchor
from subagents.state.spec import Spec

Kind = TypeVar("Kind", Child, Batch, Workflow)
_SHORT = 8


class SubagentRegistry:
    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self.by_id: dict[str, Subagent] = {}
        """In start order, batches and their members included."""
        self.by_name: dict[str, list[Subagent]] = {}
        self.by_call: dict[tuple[str, ...], Run | None] = {}
        """The run that each tool call began; None for a call copied from another session."""
        self.inherited = False
        """It has anchors from the session that it was forked from."""
        self._by_short: dict[str, Subagent] = {}
        self._folder = transcript.folder

    def __iter__(self) -> Iterator[Subagent]:
        return iter(self.by_id.values())

    @property
    def children(self) -> list[Child]:
        return [subagent for subagent in self if isinstance(subagent, Child)]

    @property
    def started(self) -> list[Subagent]:
        """What was started by itself, and not as a batch's member."""
        return [each for each in self if not batch_of(each)]

    def find(self, reference: str) -> Subagent:
        """By short ID, full ID or name."""
        subagent = self.lookup(reference)
        if not subagent:
            raise UsageError(f"Unknown subagent session: {reference.strip()}")
        return subagent

    def lookup(self, reference: str) -> Subagent | None:
        """As `find`, but None if nothing has that ID or name."""
        reference = reference.strip()
        if child := self._by_short.get(reference) or self.by_id.get(reference):
            return child
        named = self.by_name.get(reference, [])
        if len(named) == 1:
            return named[0]
        if not named:
            return None
        candidates = ", ".join(f"{child.short_id} ({child.status})" for child in named[:20])
        raise UsageError(f"{len(named)} subagents are named {reference}; use an id: {candidates}")

    def observe_anchor(self, entry: Entry) -> bool:
        """Take in one of the owner's entries if it is an anchor. Returns whether it is."""
        anchor, later = custom_data(entry, entries.ANCHOR), custom_data(entry, entries.ROUND)
        if anchor:
            self._add_anchor(cast(Anchor, anchor), entry["id"])
        elif later:
            self._add_round(cast(entries.Round, later), entry["id"])
        return bool(anchor or later)

    def _add_anchor(self, data: Anchor, entry_id: str) -> None:
        call = tuple(data.get("call", ()))
        if data["owner"] != self.transcript.id:
            self.inherited, self.by_call[call] = True, None
            return
        subagent = self.by_id.get(data["child"])
        if subagent is None:
            if "spec" not in data or data["run"] > 1:
                return  # its first anchor is lost
            subagent = self._add_anchored(data)
        elif "spec" in data:
            subagent.spec = Spec.from_json(data["spec"])
        limits, reply_id = data.get("limits", Limits()), call[0] if call else None
        task, by, spent = data["task"], data["by"], data.get("spent", 0)
        run = Run(subagent, data["run"], task, entry_id, by, reply_id, limits, spent)
        run.only_resumes = data.get("onlyResumes", False)
        if not run.task and subagent.runs:
            run.batch_run = subagent.run.batch_run  # late messages are part of the same job
        if workflow := self.by_id.get(data.get("workflow", "")):
            run.batch_run = workflow.run
        subagent.runs.append(run)
        subagent.unvetted = data.get("unvetted", subagent.unvetted)
        self.by_call[call] = run
        if isinstance(subagent, Batch):
            self._add_runs_of_members(subagent, data)

    def _add_round(self, data: entries.Round, entry_id: str) -> None:
        batch = self.by_id.get(data["batch"])
        if data["owner"] != self.transcript.id or not isinstance(batch, Batch):
            return
        spec, limits = Spec.from_json(data["spec"]), batch.run.limits.copy()
        limits.pop("maxCost", None)  # it bounds the batch as a whole
        for listed in data["members"]:
            member = self._member(batch, listed)
            task = data["task"] if member.runs else batch.runs[0].template
            run = Run(member, listed["run"], task, entry_id, "parent", batch.run.reply_id, limits)
            run.batch_run, run.has_item, run.spent_before = batch.run, True, listed.get("spent", 0)
            run.only_resumes = data.get("onlyResumes", False)
            member.spec = spec
            member.runs.append(run)

    def _add_runs_of_members(self, batch: Batch, data: Anchor) -> None:
        run, limits = batch.run, batch.run.limits.copy()
        limits.pop("maxCost", None)  # it bounds the batch as a whole

        def add_run(member: Child, number: int, spec: Json | None = None, spent: float = 0) -> None:
            if spec:
                member.spec = Spec.from_json(spec)
            elif "spec" in data:
                member.spec = batch.spec
            own = Run(member, number, run.template, run.anchor, run.by, run.reply_id, limits, spent)
            own.batch_run, own.has_item = run, True
            own.only_resumes = run.only_resumes
            member.runs.append(own)

        for listed in data.get("members", ()):
            member = self._member(batch, listed)
            add_run(member, listed["run"], listed.get("spec"), listed.get("spent", 0))
        for unbegun in data.get("unbegun", ()):
            for member in batch.members[unbegun["start"] : unbegun["end"]]:
                if member.run.number > 1 and member.run.only_resumes:
                    member.runs.pop()  # it asked for nothing and did nothing, so it takes no room
                add_run(member, unbegun["run"])

    def _add_anchored(self, data: Anchor) -> Subagent:
        id, spec = data["child"], Spec.from_json(data["spec"])
        if "script" in data:
            added = self._add(Workflow, id, spec)
            added.script = data["script"]
            return added
        if "members" in data:
            return self._add(Batch, id, spec)
        if not isinstance(workflow := self.by_id.get(data.get("workflow", "")), Workflow):
            return self._add(Child, id, spec)
        name = spec.name or f"{workflow.label}-{len(workflow.members) + 1}"
        member = workflow.calls[data["key"]] = self._add(Child, id, spec, name)
        member.batch = workflow
        workflow.members.append(member)
        return member

    def _member(self, batch: Batch, listed: entries.MemberAnchor) -> Child:
        if not isinstance(member := self.by_id.get(listed["child"]), Child):
            name = f"{batch.label}-{len(batch.members) + 1}"
            member = self._add(Child, listed["child"], batch.spec, name)
            item = listed.get("item")
            member.batch, member.item = batch, None if item is None else item_text(item)
            member.record = item if isinstance(item, dict) else None
            batch.members.append(member)
        return member

    def _add(self, kind: type[Kind], id: str, spec: Spec, name: str | None = None) -> Kind:
        digits, length = id.replace("-", ""), _SHORT
        while digits[:length] in self._by_short:
            length += 1
        added = kind(id, digits[:length], spec, self._folder, name or spec.name)
        self.by_id[id] = self._by_short[added.short_id] = added
        if added.name:
            self.by_name.setdefault(added.name, []).append(added)
        return added
