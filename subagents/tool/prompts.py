"""What the tool tells the model about itself."""

from subagents.options import FOR_RETRY, OPTIONS, By, set_by
from subagents.run.request import LIMITS

_CHANGES = [n for n in set_by(By.MODEL, FOR_RETRY) if OPTIONS[n].in_tool and n not in LIMITS]
DESCRIPTION = f"""\
Delegate to child agents, each with a fresh context and your tools. Use it for independent or \
bulky work (searches, reviews, per-file changes), not for what a call or two can do. A child sees \
only its task: give the goal, the paths, the constraints and what to report. Put several starts \
in one message to run them in parallel, on different files or with isolation. Give a writing \
child a check, such as its tests: a failure goes back to it.
Actions:
start: run task; returns the report, or with wait:false the id at once. Background reports arrive \
by themselves; never poll.
wait: block for id, or all, up to timeout, and get unread reports; continues interrupted children.
status: state of id, or all unfinished.
message: steer id with task, or answer its question.
resume: give id a new task with its history; retries a batch's failures. Can change \
{", ".join(_CHANGES)} and limits.
stop: end id's run; it stays resumable.
merge: apply an isolated child's changes to your files, if the checks pass on the result.
diff, discard, undo: show them; drop them; take back a merge.
workflow: run a Python script that starts children, for loops or branches between them; one \
report. First call it with no script, for the guide.
job: args as for `subagents fix` or `run`; none for the guide. Better than starts to make a \
failing command pass, or to change many files: it tests and lands the work.
Only status="done" means it finished. Tag attributes are evidence from its transcript; check its \
claims against them."""
