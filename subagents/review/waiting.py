"""Says why a job's landed work is not delivered, and which command delivers it."""

from subagents.merging.entries import Delivered, Postponed
from subagents.merging.standing import Standing
from subagents.state.children import Subagent, children_of


def delivery_notes(ledger: Standing, job: Subagent) -> list[str]:
    """A line with the reason and a line with the command. Empty if no work waits on the tip."""
    tip = ledger.tip_of(job.id)
    if not tip or not tip.works:
        return []
    reason = _last_reason(ledger, job)
    if job.run.settled:
        merge = f"subagents merge {job.short_id}"
        if reason:
            return [f"Not delivered: {reason}.", f"Then run: {merge}"]
        return [f"To deliver the work that has landed, run: {merge}"]
    notes = [f"Not delivered: {reason or 'the job has not finished'}."]
    if not job.spec.is_job:  # a job in a conversation goes on with that conversation
        command = "fix" if job.spec.fix else "run"
        resume = f"subagents {command} -c"
        notes.append(f"If it stopped early, as with --limit, finish it with: {resume}")
    return notes


def _last_reason(ledger: Standing, job: Subagent) -> str:
    children = {child.id for child in children_of(job)}
    reason = ""
    for entry in ledger.entries:
        if isinstance(entry, Postponed) and entry.batch == job.id:
            reason = entry.reason
        elif isinstance(entry, Delivered) and children.intersection(entry.children):
            reason = ""
    return reason.rstrip(".")
