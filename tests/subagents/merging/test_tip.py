"""A job's items land on its tip as they finish, and the tip is delivered to the user."""

import json
import os
import random
import signal
from collections import Counter
from contextlib import suppress
from graphlib import TopologicalSorter

import pytest

from coordinator.vcs.git import Git
from subagents.items.dependencies import read_dependencies
from subagents.run import merge_checks
from tests.support.default_model import make_default
from tests.support.detached import until
from tests.support.model_server import ModelServer
from tests.support.repositories import commit, git
from tests.support.scripted_job import (
    checks_run,
    item,
    job_arguments,
    name_in,
    run_in_process,
    run_own_command,
)

# It names each file that says "bad", as a linter would.
LINT = "! grep -Hns bad *.py | sed 's/:bad.*/: error: Bad  [misc]/' | grep ."
RESOLVE = "sed -i '/^[<=>]/d' shared"


class Job:
    def __init__(self, place):
        self.place = place
        self.runs = Counter()
        self.on_start = {}
        """What the user does just before an item's first request is answered."""
        self.during_checks = []

    def script(self, request):
        if request.last.role != "tool":
            self.runs[name_in(request)] += 1
            self.on_start.pop(name_in(request), lambda: None)()
        return run_own_command(request)

    def command(self, *arguments, code=0):
        return run_in_process(self.place, *arguments, code=code)

    def run(self, items, *flags, code=0):
        return self.command(*job_arguments(self.place, items), *flags, code=code)

    def lines(self):
        lines = map(json.loads, (self.place.root / "out.jsonl").read_text().splitlines())
        return {line["item"]["item"]: line for line in lines}

    def merged(self):
        return "".join(name for name, line in self.lines().items() if line["merged"])

    def text(self, name):
        return (self.place.cwd / name).read_text()


@pytest.fixture
def job(place, monkeypatch):
    job, run_check = Job(place), merge_checks.run_check_for_findings

    async def watched(*arguments):
        if job.during_checks:
            job.during_checks.pop(0)()
        return await run_check(*arguments)

    monkeypatch.setattr(merge_checks, "run_check_for_findings", watched)
    with ModelServer(job.script) as server:
        make_default(server, place.home)
        commit(place, {"shared": "", "old.py": "", "notes": "1\n2\n3\n"}, "-b", "main")
        place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
        yield job
        server.requests.clear()


def touching(names):
    return [item(name, f"echo good > {name}.py") for name in names]


@pytest.mark.parametrize(
    ("check", "cure"),
    [
        ("pytst -q", "Correct the merge check"),
        ("false", "--no-new-failures"),
        ("sleep 9", "checkTimeout"),
    ],
)
def test_a_merge_check_that_cannot_pass_is_found_before_any_request(job, place, check, cure):
    settings = json.loads((place.home / "settings.json").read_text())
    place.write(
        place.home / "settings.json",
        settings | {"subagents": {"checkTimeout": 0.5 if "sleep" in check else 60}},
    )
    assert cure in job.run(touching("a"), "--merge", "--merge-check", check, code=2)
    assert not job.runs


def test_items_build_on_those_that_they_come_after(job):
    items = [
        item("c", "cp b.py c.py", needs=["b"]),
        item("b", "cp a.py b.py", needs="a"),
        item("a", "echo a > a.py"),
        item("x", "cp c.py x.py", needs=["y", "c"]),
        item("y", "cp c.py y.py", needs=["x"]),
    ]
    assert "add --merge" in job.run(items, "--after", "needs", "--isolation", "worktree", code=2)
    unknown = [*items, item("z", "true", needs=["q"])]
    assert "no item is named 'q'" in job.run(unknown, "--after", "needs", "--merge", code=2)
    job.run(items, "--after", "needs", "--merge")
    assert [job.text(f"{name}.py") for name in "abcxy"] == ["a\n"] * 5


def test_dependencies_put_each_item_after_what_it_needs_and_leave_no_cycle():
    for seed in range(200):
        chance = random.Random(seed)
        count = chance.randint(1, 9)
        needs = [
            chance.sample(range(count), chance.randint(0, min(2, count))) for _ in range(count)
        ]
        read = read_dependencies([{"id": n, "on": each} for n, each in enumerate(needs)], "on")
        list(TopologicalSorter(read.needs).static_order())  # it raises for a cycle
        assert sorted(read.order) == list(range(count))
        reach = [set(each) for each in needs]
        for _ in range(count):
            reach = [each.union(*(reach[other] for other in each)) for each in reach]
        for one, others in enumerate(needs):
            for other in set(others) - {one}:
                assert (other in read.needs[one]) == (one not in reach[other])
            assert all(read.order.index(other) < read.order.index(one) for other in read.needs[one])
    assert read_dependencies([{"id": n, "on": ""} for n in range(3)], "on").order == [0, 1, 2]


def test_a_pilot_waits_on_the_tip_and_an_undo_takes_an_item_off_it(job, place):
    items = [*touching("ab"), item("c", "ls *.py > c.txt")]
    job.run(items, "--merge", "--limit", 2)
    assert not (place.cwd / "a.py").exists() and job.command("list").count("(landed)") == 2
    assert "off the tip" in job.command("undo", job.lines()["b"]["id"])
    job.command("discard", job.lines()["b"]["id"])
    job.command("run", "-c")
    assert job.merged() == "ac" and job.text("c.txt") == "a.py\nold.py\n"


@pytest.fixture(params=[True, False], ids=["overlay", "real copy"])
def either_copy(job, place, request):
    path, chosen = place.home / "settings.json", {"subagents": {"namespaces": request.param}}
    place.write(path, json.loads(path.read_text()) | chosen)


def test_a_child_that_resets_its_copy_keeps_the_work_that_has_landed(job, either_copy):
    starts_over = "git show HEAD:old.py > old.py; git checkout .; git clean -fd"
    items = [item("a", "echo a > old.py; touch a.py")]
    items += [item("b", f"{starts_over}; git diff --name-only > b.txt", needs="a")]
    job.run(items, "--after", "needs")
    assert [job.text(name) for name in ("old.py", "a.py", "b.txt")] == ["a\n", "", ""]


def test_git_on_a_later_tip_lists_its_files_and_need_not_read_the_unchanged_ones(
    job, place, either_copy
):
    commit(place, {"same": "1", "edited": "1", "gone": "1"})
    look = "seen=$(git ls-files; echo dirty; git diff-files --name-only; echo end; git status -s)"
    items = [
        item("a", "touch a"),
        item("b", "touch b; echo 2 > edited; rm gone", needs=["a"]),
        item("c", f"{look}; echo $seen > seen", needs=["b"]),
    ]
    job.run(items, "--merge", "--after", "needs")
    listed, _, dirty = job.text("seen").partition("dirty")
    assert {"a", "b", "edited", "same"} <= set(listed.split()) and "gone" not in listed
    assert "same" not in dirty and dirty.endswith("end\n")


def test_a_retry_starts_from_the_tip(job):
    items = [item("b", "echo b > b.py", "cp a.py b.py"), item("a", "echo a > a.py")]
    job.run(items, "--branch", "work", "--check", "cmp a.py {item}.py", "--max-active", 1, code=1)
    job.command("run", "-c")
    assert git(job.place, "show", "work:b.py") == "a\n"


def test_work_that_adds_no_finding_lands_although_the_check_fails(job, place):
    commit(place, {"old.py": "bad\n"})
    items = [item("a", "sed -i '1i # moved' old.py"), item("b", "echo bad > b.py"), *touching("c")]
    flags = ("--merge", "--merge-check", LINT, "--merge-check", "true", "--no-new-failures")
    assert "b.py:1" in job.run(items, *flags, code=1)
    assert job.merged() == "ac" and job.runs["a"] == job.runs["c"] == 1


@pytest.mark.parametrize(
    ("check", "refused"),
    [
        (f"{LINT} && false", True),
        (f"{LINT}; false", True),
        (f"(cd . && {LINT} && false)", True),
        (f"{LINT} && for f in a b; do false; done", True),
        (f"{LINT} $(cd . && true)\n# the tests are too slow", False),
        (f"test -e old.py && {LINT}", False),
        (f"cd . && {LINT} | grep -v ';'", False),
    ],
)
def test_a_failing_check_that_skips_its_later_commands_is_refused(job, place, check, refused):
    commit(place, {"old.py": "bad\n"})
    flags = ("--merge", "--merge-check", check, "--no-new-failures", "--dry-run")
    said = job.run(touching("a"), *flags, code=2 if refused else 0)
    assert ("its own --merge-check" in said) == refused


def test_a_later_merge_refuses_such_a_check_too(job, place):
    commit(place, {"old.py": "bad\n"})
    job.run(touching("a"), "--isolation", "worktree")
    merge = ("merge", job.lines()["a"]["id"], "--no-new-failures", "--merge-check")
    assert "its own --merge-check" in job.command(*merge, f"{LINT} && false", code=1)
    assert not (place.cwd / "a.py").exists()
    job.command(*merge, LINT)
    assert (place.cwd / "a.py").exists()


@pytest.mark.parametrize(("names", "code"), [("ab", 0), ("a", 1)])
def test_with_no_findings_only_a_finished_tip_that_passes_is_delivered(job, place, names, code):
    flags = ("--branch", "work", "--merge-check", "test -e a.py -a -e b.py", "--no-new-failures")
    job.run(touching(names), *flags, code=code)
    assert job.merged() == ("" if code else "ab") and len(checks_run(place)) <= 3
    assert bool(git(place, "branch", "--list", "work")) == (not code)


def test_a_failure_is_read_and_conflicts_are_resolved_in_turn(job, place):
    items = [item(name, f"echo bad > {name}.py", f"echo good > {name}.py") for name in "ab"]
    items += [item(name, f"echo {name} > shared", RESOLVE) for name in "cdef"]
    job.run([*items, *touching("ghijk")], "--merge-check", LINT)
    job.command("run", "-c", "--merge")
    assert job.merged() == "abcdefghijk" and sorted(job.text("shared").split()) == [*"cdef"]
    assert "".join(sorted((job.runs - Counter("abcdefghijk")).elements())) == "abdef"
    assert len(checks_run(place)) == 4  # the baseline, all, the rest, and those that came back


def test_an_item_that_a_finding_only_points_at_is_not_sent_back(job):
    check = "test ! -e b.py || { echo 'a.py:1: error: Bad call  [arg-type]'; false; }"
    job.run([*touching("a"), item("b", "touch b.py", "mv b.py c.py")], "--merge-check", check)
    job.command("run", "-c", "--merge")
    assert job.merged() == "ab" and job.runs == {"a": 1, "b": 2}


def test_a_search_runs_only_the_tests_that_failed(job, place):
    failure = "echo 'FAILED test_x.py::test_x - assert 0'; echo '1 failed in 1.00s'"
    suite = f"test ! -e c.py || {{ {failure}; exit 1; }}"
    commit(place, {"suite": suite, "test_x.py": ""})
    items = [*touching("ab"), item("c", "touch c.py", "mv c.py e.py"), *touching("d")]
    job.run(items, "--merge-check", "sh suite {failed}")
    job.command("run", "-c", "--merge")
    commands = Counter(checks_run(place))
    assert job.merged() == "abcd" and commands == {"sh suite ": 4, "sh suite test_x.py": 5}


def failing_while(job, marker, *states):
    """A check that fails while `marker` exists, which it does in these of its runs."""
    job.during_checks += [
        marker.touch if s else lambda: marker.unlink(missing_ok=True) for s in states
    ]
    return f"test ! -e {marker}"


def test_a_flaky_failure_costs_one_more_run(job, place):
    check = failing_while(job, place.root / "flaky", False, True, False)
    job.run(touching("a"), "--merge", "--merge-check", check)
    assert job.runs == {"a": 1} and len(checks_run(place)) == 3


def test_a_tip_that_fails_by_itself_stops_the_job_and_blames_nobody(job, place):
    check = failing_while(job, place.root / "down", False, True, True, True, False)
    items = [item("a", "touch a.py"), item("b", "touch b.py", needs=["a"])]
    said = job.run(items, "--merge", "--merge-check", check, "--after", "needs", code=1)
    assert "no child is blamed" in said and job.runs == {"a": 1}
    assert len(checks_run(place)) == 4
    job.command("run", "-c")
    assert job.merged() == "ab" and job.runs == {"a": 1, "b": 1}


def test_a_tip_that_passed_in_an_earlier_search_is_tested_again_before_any_blame(job, place):
    service_is_up = failing_while(job, place.root / "down", False, False, False, False, True)
    flags = ("--merge", "--merge-check", f"{service_is_up} -a ! -e a.py")
    said = job.run([item("a", "touch a.py", "mv a.py b.py")], *flags, code=1)
    assert "no child is blamed" in said and job.runs == {"a": 2}


def test_an_item_that_keeps_the_merge_check_from_running_blocks_no_other(job):
    rewrites_a_lock_file = "test ! -e b.py || echo b >> notes"
    items = [*touching("ab"), item("c", "touch c.py", needs=["b"])]
    job.run(items, "--merge", "--merge-check", rewrites_a_lock_file, "--after", "needs", code=1)
    assert job.merged() == "ac"


def test_work_that_needed_a_discarded_item_leaves_the_tip_and_goes_back(job):
    items = [*touching("a"), item("b", "touch b.py", "mv b.py d.py", needs="a"), *touching("c")]
    b_needs_a = "test ! -e b.py -o -e a.py"
    job.run(items, "--merge", "--merge-check", b_needs_a, "--after", "needs", "--limit", 2)
    job.command("discard", job.lines()["a"]["id"])
    job.command("run", "-c")
    assert job.merged() == "bc" and job.runs == {"a": 1, "b": 2, "c": 1}


def test_finished_work_that_makes_a_failing_check_pass_is_merged_later(job):
    job.run(touching("ab"), "--isolation", "worktree")
    job.command("run", "-c", "--merge", "--merge-check", "test -e a.py -a -e c.py", code=1)
    assert not job.merged()
    job.command("run", "-c", "--merge-check", "test -e a.py -a -e b.py")
    assert job.merged() == "ab" and job.runs == {"a": 1, "b": 1}


def test_delivery_waits_for_a_switch_of_branch_during_its_own_test(job, place):
    job.on_start["a"] = lambda: place.write("notes", "mine\n")
    job.during_checks += [lambda: None, lambda: None, lambda: git(place, "switch", "-qc", "wip")]
    said = job.run(touching("a"), "--merge", "--merge-check", "true", code=1)
    assert "no longer checked out" in said and not (place.cwd / "a.py").exists()
    git(place, "switch", "-q", "main")
    job.command("run", "-c")
    assert job.merged() == "a"


def test_each_resolved_conflict_is_searched_for_markers_once(job, monkeypatch):
    searched, attempt = [], Git.attempt

    def counting(self, *arguments, **options):
        if arguments[0] == "grep":
            searched.append(arguments)
        return attempt(self, *arguments, **options)

    job.run([item(n, f"echo {n} > shared", RESOLVE) for n in "abcd"], "--isolation", "worktree")
    monkeypatch.setattr(Git, "attempt", counting)
    job.command("run", "-c", "--merge")
    assert job.merged() == "abcd" and len(searched) == 3


def test_the_bar_and_the_list_of_jobs_show_what_has_landed_and_what_is_tested(job, place):
    items = [*touching("a"), item("b", "touch b.py", needs="a")]
    check = f"while [ -e b.py -a ! -e {place.root}/go ]; do sleep 0.05; done"
    arguments = [*job_arguments(place, items), "--merge", "--after=needs", "--merge-check", check]
    screen, terminal = os.openpty()
    env = place.env | {"TERM": "xterm", "COLUMNS": "120"}
    with place.start("subagents", *arguments, env=env, stderr=terminal) as process:
        os.close(terminal)
        try:
            shown = b""
            while "1 landed · testing 1 item for ".encode() not in shown:
                shown += os.read(screen, 4096)
            until(lambda: "1 landed, testing 1 item for " in job.command("jobs"))
        finally:
            (place.root / "go").touch()
            with suppress(OSError):  # Linux raises it at a terminal's end
                while os.read(screen, 4096):
                    pass
            os.close(screen)
    assert process.returncode == 0


def test_a_job_that_is_interrupted_while_a_child_is_back_goes_on_from_there(job, place):
    def interrupt_its_next_run():
        job.on_start["a"] = lambda: os.kill(os.getpid(), signal.SIGINT)

    job.on_start["a"] = interrupt_its_next_run
    items = [item("a", "echo bad > a.py", "echo good > a.py"), item("b", "cp a.py b.py", needs="a")]
    job.run(items, "--merge", "--merge-check", LINT, "--after", "needs", code=130)
    assert not (place.cwd / "a.py").exists()
    job.command("run", "-c")
    assert job.merged() == "ab" and job.text("b.py") == "good\n"


def test_the_users_edits_restart_nothing_and_are_tested_once_at_delivery(job, place):
    edits = [f"mine {n}\n2\n3\n" for n in range(3)]
    job.during_checks += [lambda text=text: place.write("notes", text) for text in edits]
    job.run([item("a", "echo a >> notes; touch a.py")], "--merge", "--merge-check", "true")
    assert job.text("notes") == "mine 2\n2\n3\na\n"
    assert len(checks_run(place)) == 4  # the last edit was to a file that the work changes


def test_an_item_that_conflicts_at_delivery_goes_back_and_the_rest_arrive(job, place):
    job.on_start["a"] = lambda: place.write("shared", "mine\n")
    job.run([item("a", "echo a > shared", RESOLVE), *touching("b")], "--merge")
    assert job.merged() == "ab" and sorted(job.text("shared").split()) == ["a", "mine"]


@pytest.mark.parametrize("target", ["--merge", "--branch=work"])
def test_a_switch_of_branch_keeps_the_base(job, place, target):
    def switch():
        git(place, "switch", "-qc", "wip")
        commit(place, {"wip.py": ""})

    job.on_start["a"] = switch
    items = [item("a", "touch a.py"), item("b", "ls *.py > b.txt", needs=["a"])]
    said = job.run(items, target, "--after", "needs", code=int(target == "--merge"))
    if target == "--merge":
        assert "no longer checked out" in said and not job.merged()
        git(place, "switch", "-q", "main")
        job.command(*said.partition("then run: subagents ")[2].splitlines()[0].split())
        assert job.text("b.txt") == "a.py\nold.py\n"
    else:
        assert git(place, "diff", "--name-only", "main", "work") == "a.py\nb.txt\n"


def test_delivery_waits_for_a_rebase(job, place):
    job.on_start["a"] = (place.cwd / ".git/rebase-merge").mkdir
    assert "a rebase is under way" in job.run(touching("a"), "--merge", code=1)
    (place.cwd / ".git/rebase-merge").rmdir()
    job.command("run", "-c")
    assert job.merged() == "a" and job.runs == {"a": 1}


def test_a_job_goes_on_after_its_branch_was_rebased_and_another_adds_to_it(job, place):
    job.run(touching("ab"), "--branch", "work", "--limit", 1)
    commit(place, {"later.py": ""})
    git(place, "rebase", "-q", "main", "work")
    git(place, "switch", "-q", "main")
    job.command("run", "-c")
    assert job.merged() == "ab" and git(place, "rev-list", "--count", "main..work") == "2\n"
    (place.root / "out.jsonl").unlink()
    assert "no branch other" in job.run(touching("c"), "--onto", "other", code=2)
    job.run([item("c", "cp b.py c.py")], "--onto", "work")
    assert git(place, "show", "work:c.py") == "good\n"


@pytest.mark.parametrize("target", ["--merge", "--branch=work"])
def test_an_amend_and_a_collection_during_the_job_fail_no_item(job, place, target):
    def rewrite():
        git(place, "commit", "-q", "--amend", "-m", "Other")
        git(place, "reflog", "expire", "--expire=now", "--all")
        git(place, "gc", "-q", "--prune=now")

    job.on_start["a"] = rewrite
    items = [item("a", "touch a.py"), item("b", "git status && touch b.py", needs=["a"])]
    job.run(items, target, "--after", "needs", "--merge-check", "true")
    assert job.merged() == "ab"


@pytest.mark.parametrize("target", ["--merge", "--branch=work"])
def test_the_finished_tip_passes_every_items_own_check(job, place, target):
    items = [item("a", "touch a.py"), item("b", "mv a.py b.py", "touch a.py", needs=["a"])]
    job.run(items, target, "--after", "needs", "--check", "test -e {item}.py")
    assert job.merged() == "ab" and job.runs == {"a": 1, "b": 2}


def test_a_conflict_is_resolved_before_a_check_that_needs_all_items_is_judged(job, place):
    items = [item(name, f"echo {name} > shared", RESOLVE) for name in "ab"]
    job.run(items, "--isolation", "worktree")
    batch = json.loads(job.command("list", "--json"))["children"][0]["name"].rpartition("-")[0]
    job.command("merge", batch, "--merge-check", "grep -q a shared && grep -q b shared")
    assert job.merged() == "ab"


def test_a_kill_during_a_search_repeats_no_finished_run(job, place):
    items = [*touching("abc"), item("d", "touch d.py", "mv d.py e.py"), *touching("fgh")]
    job.run(items, "--merge-check", "sleep 0.2; test ! -e d.py")
    process = place.start("subagents", "run", "-c", "--merge")
    while len(checks_run(place)) < 5:
        assert process.poll() is None
    process.send_signal(signal.SIGKILL)
    process.communicate()
    job.command("run", "-c")
    # The baseline, the group twice, the tip, four parts of it, and then the one that came back.
    assert job.merged() == "abcdfgh" and len(checks_run(place)) == 9


def rewriting_in_the_queue(job, name):
    """A check that changes a file, but only from the queue's first run after this item began."""
    marker = job.place.root / "rewrites"
    job.on_start[name] = lambda: job.during_checks.append(marker.touch)
    return f"test ! -e {marker} || echo more >> notes"


def test_an_own_check_that_cannot_run_keeps_out_only_the_item_at_fault(job):
    # The check of `a` rewrites a file once `b` is there, and that of `c` through nobody's fault.
    items = [
        item("a", "touch a.py", test="test ! -e b.py || echo more >> notes"),
        item("b", "touch b.py", "mv b.py e.py", test="true", needs="a"),
        item("c", "touch c.py", test=rewriting_in_the_queue(job, "c"), needs="b"),
        item("d", "touch d.py", test="true", needs="c"),
    ]
    said = job.run(items, "--merge", "--check", "sh -c {test}", "--after", "needs", code=1)
    assert job.merged() == "abd" and job.runs == {"a": 1, "b": 2, "c": 1, "d": 1}
    assert "its check fails or cannot run, whatever it is merged with" in " ".join(said.split())


def test_a_check_that_all_items_share_and_that_cannot_run_stops_the_job(job):
    items = [*touching("a"), item("b", "touch b.py", needs="a")]
    check = rewriting_in_the_queue(job, "a")
    said = job.run(items, "--merge", "--check", check, "--after", "needs", code=1)
    assert "must leave the files as they are" in said and job.runs == {"a": 1}


def test_work_that_reverts_the_users_edits_never_lands_for_others_to_build_on(job, place):
    place.write("notes", "1\nmine\n3\n")
    items = [
        item("a", "echo a >> notes; echo a > old.py; touch a.py"),
        item("b", "sed -i s/mine/2/ notes; touch b.py", needs="a"),
        item("c", "rm a.py; : > old.py; sed -i /^a/d notes; ls *.py > c.txt", needs="b"),
    ]
    said = job.run(items, "--merge", "--after", "needs", code=1)
    assert said.count("was merged: it deletes or reverts the user's uncommitted work in notes") == 1
    assert job.merged() == "ac" and job.text("c.txt") == "old.py\n"
    assert job.text("notes") == "1\nmine\n3\n" and "needs approval" not in said


def test_edits_that_the_user_commits_during_the_job_may_be_reverted(job, place):
    place.write("notes", "1\nmine\n3\n")
    job.on_start["a"] = lambda: git(place, "commit", "-qam", "Mine")
    job.run([item("a", "sed -i s/mine/2/ notes")], "--merge")
    assert job.text("notes") == "1\n2\n3\n"


def test_after_a_pilot_an_item_waits_for_the_retry_of_one_that_it_needs(job):
    go = job.place.root / "go"
    items = [
        item("a", "touch other", f"test ! -e {go} || echo a > a.py"),
        item("b", "cp a.py b.py", "cp a.py b.py", needs="a"),
        item("c", "cp b.py c.py", needs="b"),
    ]
    flags = ("--merge", "--check", "test -e {item}.py", "--after", "needs")
    job.run(items, *flags, "--limit", 2, code=1)
    go.touch()
    job.command("run", "-c")
    assert job.merged() == "abc" and job.runs["c"] == 1 and job.text("c.py") == "a\n"


def test_a_merge_of_several_ids_tests_them_as_one_group(job, place):
    job.run([*touching("ab"), item("c", "echo bad > c.py"), *touching("d")], "--isolation=worktree")
    said = job.command("merge", "a", "b", "--merge-check", LINT)
    assert job.merged() == "ab" and len(checks_run(place)) == 1
    assert said.count("subagents undo ") == 2
    job.command("merge", "c", "d", "--merge-check", LINT, code=1)
    assert job.merged() == "abd"


@pytest.mark.parametrize(("again", "code"), [("true", 1), ("mv d~subagent e", 0)])
def test_a_file_that_met_a_folder_never_lands_under_gits_name_for_it(job, place, again, code):
    job.on_start["a"] = lambda: place.write("d/mine", "")
    job.run([item("a", "echo 1 > d", again)], "--merge", code=code)
    assert not (place.cwd / "d~subagent").exists()
    assert (place.cwd / "e").exists() == (code == 0)
