"""Try a task N times, and merge the best attempt that passes a check. Args: TASK CHECK [N]"""

import asyncio

if len(args) not in (2, 3):
    raise ValueError("best-of takes a task, a check and, unless it is 3, the number of attempts")
task, check = args[0], args[1]
count = int(args[2]) if len(args) == 3 else 3

attempts = await asyncio.gather(
    *[run(task, isolation="worktree", check=check, name=f"attempt-{n + 1}") for n in range(count)]
)
passed = [each for each in attempts if each.status == "done" and each.files and not each.held]
progress(f"{len(passed)} of {count} attempts passed")
if not passed:
    causes = [f"{a.id}: {a.error or '; '.join(a.held) or 'it changed nothing'}" for a in attempts]
    raise ValueError("\n".join(["No attempt passed.", *causes]))

best, reason = passed[0], "No other attempt passed with other changes."
diffs = await asyncio.gather(*[diff(attempt) for attempt in passed])
if len(set(diffs)) > 1:
    shown = [f"Attempt {n + 1}:\n{text[:30_000]}" for n, text in enumerate(diffs)]
    choice = await run(
        f"Each of these attempts at a task passes `{check}`. Choose the one that does the task "
        "best: right first, and then simple. Reject any that weakens a test.\n\n"
        f"Task: {task}\n\n" + "\n\n".join(shown),
        {
            "type": "object",
            "properties": {
                "attempt": {"type": "integer", "minimum": 1, "maximum": len(passed)},
                "reason": {"type": "string"},
            },
            "required": ["attempt", "reason"],
        },
        readonly=True,
        name="judge",
    )
    if choice.status != "done":
        raise ValueError(f"Nothing was merged, since the judge failed: {choice.error}")
    best, reason = passed[int(choice.value["attempt"]) - 1], choice.value["reason"]

merged = await merge(best)
if not merged.ok:
    raise ValueError(merged.text)
await asyncio.gather(*[discard(attempt) for attempt in attempts if attempt.id != best.id])
f"{len(passed)} of {count} attempts passed. {reason}\n{merged.text}"
