"""What children are told, and the notices that their parent gets."""

from collections.abc import Sequence

from coordinator.resources.system_prompt import date_line, system_line
from subagents.state.spec import Spec

_ROLE = """\
You are a subagent: another agent gave you one task, and sees only your final message.

- Do the whole task, and nothing beyond it. Other agents may be working in the same project, so \
leave their changes alone.
- You work in a sandbox. You may write in your working directory, unless you are read-only, and in \
$TMPDIR, your own folder for scratch files; not in /tmp. You may read git, but not commit, stash, \
reset or switch branches, nor change an agent's configuration. Credential files are hidden.
- Background jobs that you start, such as servers, end when you give your report.
- Nobody is watching. Decide small things yourself and state your assumptions.
- Your final message, the one with no tool call, is your report. Make it stand alone: the result \
first, then what supports it (paths, line numbers, commands and their outcome), then whatever is \
unfinished or unverified. Never point to your earlier messages, and leave out the story of your \
steps. If you cannot do the task, {give_up}: a report counts as success."""
_RUNNER_GIVES_UP = "begin your final message with GIVE UP: and the reason"
CHILD = _ROLE.format(give_up="call give_up with the reason")
RUNNER = _ROLE.format(give_up=_RUNNER_GIVES_UP)

READONLY = (
    "You may not change the project, being read-only: look, run its tests, and report. What your "
    "commands write in it is refused or thrown away."
)
ISOLATED = (
    "Your working directory is a private copy of the project. Use paths relative to it, even where "
    "the task gives the original's. Leave your changes in the files; they are merged for you."
)
CHECKED = (
    "After your report, this check runs in your working directory. You are done only if it passes, "
    "so run it first, and make it pass by doing the task, never by weakening it:\n{command}"
)
FINDINGS = "[System notice] The command reports {count} in {file}:"
FINDINGS_BEFORE_CHANGES = (
    "[System notice] Your copy still has your earlier changes, which have not landed. Without "
    "them, the command reports {count} in {file}:"
)
FIX_FILE = (
    "Fix their causes, and keep what the code does. Other agents are fixing the other files, so "
    "change one of those only where the cause is there. Do not silence a finding, delete needed "
    "code or loosen the configuration."
)
FIX_TESTS = (
    "Find out why these tests fail, and fix the cause, which is usually in the code under test. Do "
    "not skip, delete or weaken a test."
)
FIX_CHECKED = (
    "After your report, this check runs in your working directory:\n{command}\nIt need not pass: "
    "your work counts if this file has fewer findings, and so has the project. If not, you are "
    "told, so run it yourself only if you need its output. Fix all that you can, and leave what "
    "only another agent's work can fix. If that is all that is left, give up and say so."
)
NOTE = "Guidance from the user:\n{note}"
COMMITTED = (
    "Your changes become one git commit, with your report as its body. End every report with the "
    "line `Commit subject: ...`, which says what your whole change does, in the imperative and in "
    "at most 60 characters."
)
PROTECTED = "Change, add or remove no file that matches these patterns, or you fail: {globs}"
_CHECK_FAILED = (
    "[System notice] Your report was not accepted. {{failure}}\n\nFix the cause, and give your "
    "complete report again; or {give_up} if you cannot. Your background jobs were ended."
)
CHECK_FAILED = _CHECK_FAILED.format(give_up="call give_up")
RUNNER_CHECK_FAILED = _CHECK_FAILED.format(give_up=_RUNNER_GIVES_UP)
_MUST_CHANGE = "If nothing needs to change, {confirm}. Otherwise, changing nothing is a failure."
_NO_CHANGE = (
    "[System notice] Your report was not accepted, since you changed no file. Do the task; or if "
    "nothing needs to change, {confirm}; or {give_up} if you cannot do it."
)
_CONFIRMS = "call nothing_to_change with the reason, and then report"
_RUNNER_CONFIRMS = "begin your final message with NOTHING TO CHANGE: and the reason"
MUST_CHANGE = _MUST_CHANGE.format(confirm=_CONFIRMS)
RUNNER_MUST_CHANGE = _MUST_CHANGE.format(confirm=_RUNNER_CONFIRMS)
NO_CHANGE = _NO_CHANGE.format(confirm=_CONFIRMS, give_up="call give_up")
RUNNER_NO_CHANGE = _NO_CHANGE.format(confirm=_RUNNER_CONFIRMS, give_up=_RUNNER_GIVES_UP)
ESCALATED = (
    "[System notice] Another agent tried this task and failed. {files}\n\nIts last answer, which "
    "may be untrue: {answer}\n\nWhat went wrong: {error}"
)
FILES_RESET = "Its changes were discarded."
FILES_KEPT = "Its changes are still in the files."
FORKED = (
    "You are now a subagent. The conversation above belongs to the agent that started you, and is "
    "only background; its subagents are not yours. Your task:"
)
LEFT_BEHIND = (
    "[System notice] This session is a fork. The subagents started above stayed with the original "
    "session: their ids do not work here, and no more reports will come from them."
)
REOPENED = (
    "[System notice] This session was reopened with {what}. Nothing is lost, so do not start them "
    "again: the subagent tool's wait delivers the reports and continues interrupted work."
)
SENDERS = {"parent": "[Message from the agent that started you]", "user": "[Message from the user]"}


def surroundings(spec: Spec, root: str, writable: Sequence[str]) -> str:
    """It names nothing of one child's own, so that siblings share a cached prompt."""
    lines = [date_line()]
    if spec.isolation != "cluster":  # a worker may have another
        lines.append(system_line())
    lines.append(ISOLATED if spec.isolation else f"Working directory: {root}")
    if spec.must_change:
        lines.append(RUNNER_MUST_CHANGE if spec.runner else MUST_CHANGE)
    if spec.branch and not spec.schema and not spec.readonly:
        lines.append(COMMITTED)
    commits = ".git" in writable and not spec.isolation and not spec.readonly
    if commits:
        lines.append("The user lets you write git too, so commit if your task says so.")
    if others := [path for path in writable if path != ".git"]:
        lines.append(f"You may also write in: {', '.join(others)}")
    return "\n".join(lines)
