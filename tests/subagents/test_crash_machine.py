"""A state machine over a session's life, with power cuts that lose whatever was not synced."""

import os
import random
import shutil
import tempfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from coordinator import SessionError, Tool, Transcript, text_of
from coordinator.transcript.store import holds_entries
from coordinator.transcript.usage import total_usage
from subagents.run.team import team_of
from tests.support.disk import Disk
from tests.support.place import Place
from tests.support.scripts import act, calls, start

INDEX = st.integers(0, 20)
ACTIONS = st.one_of(
    st.tuples(st.just("start"), st.booleans()),
    st.tuples(st.sampled_from(["wait", "message", "stop", "resume", "status"]), INDEX),
    st.just(("wait", None)),
)


def check_valid(messages):
    """What every provider demands: each call is followed at once by its one result."""
    assert messages[-1]["role"] != "assistant"
    due = []
    for message in messages:
        if message["role"] == "toolResult":
            assert message["toolCallId"] == due.pop(0)
        else:
            assert not due
            if message["role"] == "assistant":
                assert message["stopReason"] not in ("error", "aborted")
                due = [block["id"] for block in message["content"] if block["type"] == "toolCall"]
    assert not due


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.place = Place(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.disk = self.stack.enter_context(Disk(self.place.root))
        self.portal = self.stack.enter_context(start_blocking_portal())
        self.effects, self.problems = Counter(), []
        self.held, self.next_reply, self.serial, self.flowing = [], None, 0, False
        self.started, self.shown = set(), set()
        self.life = ExitStack()
        self.open(None)

    def open(self, path):
        tool = Tool("effect", "Has an effect.", {"type": "object"}, self.effect)
        session = self.place.session(
            self.script,
            path,
            wakes=True,
            setup=lambda api: api.add_tool(tool),
            subagents={"maxActive": 2},
        )
        self.session = self.life.enter_context(self.portal.wrap_async_context_manager(session))
        self.roster = team_of(self.session).roster

    async def hold(self):
        if not self.flowing:
            self.held.append(event := anyio.Event())
            await event.wait()

    async def effect(self, call):
        self.effects[call.arguments["n"]] += 1
        await self.hold()
        return "ok"

    async def script(self, request):
        try:
            check_valid(request.messages)
        except (AssertionError, IndexError) as problem:
            self.problems.append(problem)
        self.remember(request)
        if request.foreground:
            reply, self.next_reply = self.next_reply if request.tools else None, None
            return reply or "fine"
        await self.hold()
        self.serial += 1
        if request.messages[-1]["role"] == "user":
            return calls(("effect", {"n": self.serial}))
        return f"REPORT-{self.serial};"

    def remember(self, request):
        """What a model has been paid to act on, which no later power cut may take back."""
        for details in (message.get("details", {}) for message in request.messages):
            self.shown.update((m["child"], m["run"]) for m in details.get("subagentReports", ()))
        if not request.foreground:
            self.started.update(child.id for child in self.roster if child.path.exists())

    def check_nothing_is_forgotten(self):
        entries = self.session.transcript.entries
        assert self.started <= {child.id for child in self.roster}
        assert self.shown <= set(self.deliveries(entries))
        ended = {
            (file.id, entry["data"]["run"])
            for file in self.files().values()
            for entry in file.entries
            if entry.get("customType") == "subagents.run_end"
        }
        assert set(self.deliveries(entries)) <= ended

    def do(self, action, passes=40):
        """Run an action on the event loop, and let the loop go on for a few passes."""

        async def run():
            result = action()
            if hasattr(result, "__await__"):
                await result
            for _ in range(passes):
                await anyio.sleep(0 if passes < 40 else 0.0001)

        self.portal.call(run)

    @rule(actions=st.lists(ACTIONS, min_size=1, max_size=3), passes=st.sampled_from([1, 3, 8, 40]))
    def prompt(self, actions, passes):
        children, made = list(self.roster), []
        for action, argument in actions:
            if action == "start":
                self.serial += 1
                made.append(start(f"c{self.serial}", wait=argument))
            elif argument is None:
                made.append(act("wait"))
            elif children:
                made.append(
                    act(action, id=children[argument % len(children)].short_id, task="more")
                )
        self.next_reply = calls(*made) if made else None
        self.do(lambda: self.session.send("go"), passes)

    @rule(count=st.integers(1, 6), passes=st.sampled_from([2, 6, 40, 40]))
    def children_advance(self, count, passes):
        for _ in range(count):
            self.do(lambda: self.held and self.held.pop(0).set(), passes)

    @rule()
    def escape(self):
        self.do(self.session.abort, 0)

    @rule()
    def compact(self):
        self.escape()
        try:
            self.do(self.session.compact, 0)
        except SessionError as error:
            assert "Nothing to compact" in str(error)

    @rule(index=st.integers(0, 200), summarize=st.booleans())
    def branch(self, index, summarize):
        self.escape()
        entries = self.session.transcript.entries
        target = entries[-1 - index % len(entries)]["id"]
        self.do(lambda: self.session.branch(target, summarize=summarize), 0)

    @rule(seed=st.integers(0, 1000))
    def crash(self, seed):
        chance, left, known = random.Random(seed), {}, []

        def cut():
            known.extend([set(self.started), set(self.shown)])
            # Sorted by age, since the files' names are random.
            for path in [self.session.transcript.path, *(child.path for child in self.roster)]:
                if path.exists():
                    data, safe = path.read_bytes(), self.disk.safe_size(path)
                    if safe is None and chance.random() < 0.5:
                        continue  # its folder was never synced, so even its name is lost
                    ends = [safe or 0, len(data), chance.randint(safe or 0, len(data))]
                    left[path] = data[: chance.choice(ends)]

        self.do(cut, 0)
        self.life.close()
        self.started, self.shown = known
        shutil.rmtree(self.place.home / "sessions", ignore_errors=True)
        self.held, self.next_reply = [], None
        for path, data in left.items():
            self.place.write(path, data)
        self.disk.settle()
        self.open(self.session.transcript.path)
        self.do(self.check_nothing_is_forgotten, 0)

    def files(self):
        paths = Path(self.place.home).rglob("*.jsonl")
        return {path: Transcript.load(path) for path in paths if holds_entries(path)}

    def deliveries(self, entries=None):
        entries = entries or self.session.transcript.branch
        details = (entry.get("message", entry).get("details", {}) for entry in entries)
        return Counter(
            (m["child"], m["run"]) for d in details for m in d.get("subagentReports", ())
        )

    @invariant()
    def holds(self):
        def check():
            assert not self.problems
            assert max(self.deliveries().values(), default=1) == 1
            assert max(self.effects.values(), default=1) == 1
            saved = total_usage(e for file in self.files().values() for e in file.entries)
            total = self.session.spending.combined
            assert total["totalTokens"] == saved["totalTokens"]
            assert total["cost"]["total"] == pytest.approx(saved["cost"]["total"])
            assert not [n for n in self.session.host.ui.notices if "damaged line" not in n]

        self.do(check, 0)

    def finish(self):
        """Once the parent waits for all, each run on the branch has been shown exactly once."""
        self.flowing = True
        self.do(lambda: [event.set() for event in self.held])
        self.escape()
        self.do(self.session.queues.clear, 0)
        self.next_reply = calls(act("wait"))
        self.do(lambda: self.session.prompt("finish"), 0)
        self.holds()
        branch = self.session.transcript.branch
        anchors = [e["data"] for e in branch if e.get("customType") == "subagents.run"]
        assert set(self.deliveries()) >= {(anchor["child"], anchor["run"]) for anchor in anchors}
        holders = (entry.get("message", entry) for entry in branch)
        shown = "\n".join(text_of(h["content"]) for h in holders if "content" in h)
        for file in self.files().values():
            ends = [e["data"] for e in file.entries if e.get("customType") == "subagents.run_end"]
            assert len({end["run"] for end in ends}) == len(ends)
            for end in ends:
                assert end["status"] in ("done", "stopped"), end
                if end["status"] == "done":
                    assert shown.count(end["text"]) == self.deliveries()[file.id, end["run"]]

    def teardown(self):
        with self.stack, self.life:
            self.finish()


TestMachine = Machine.TestCase
TestMachine.settings = settings(
    max_examples=int(os.environ.get("CRASH_EXAMPLES", 40)), stateful_step_count=25
)
