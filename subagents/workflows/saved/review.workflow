"""Review changes, and have a second child verify each comment. Args: [REVISION [FOCUS]]

The changes are those since your branch left REVISION, which by default is HEAD, and any new files.
It fails if it has reviewed no file.
"""

import asyncio

COMMENTS = {
    "type": "array",
    "items": {
        "type": "object",
        "properties": {"line": {"type": "integer"}, "problem": {"type": "string"}},
        "required": ["line", "problem"],
    },
}
VERDICT = {
    "type": "object",
    "properties": {"real": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["real", "reason"],
}
revision = quote(args[0] if args else "HEAD")
focus = " ".join(args[1:]) or "bugs that a user or a caller would meet"

if ".." not in revision:  # what only REVISION has changed since is not yours to review
    base = await shell(f"git merge-base --end-of-options {revision} HEAD")
    if base.code:
        cause = base.text or f"{revision} and HEAD have no common commit; is the clone shallow?"
        raise ValueError(f"Cannot list the changes: {cause}")
    revision = base.text.split()[-1]

listed = await shell(
    f"git diff -z --name-only --relative --diff-filter=d --end-of-options {revision} -- "
    "&& git ls-files -z --others --exclude-standard"
)
if listed.code:
    raise ValueError(f"Cannot list the changes: {listed.text}")
paths = [path for path in listed.text.split("\0") if path.strip()]
if not paths:
    raise ValueError("Nothing was reviewed: no file is new or changed. Name a REVISION to compare")
progress(f"Files to review: {len(paths)}")


async def verify(path, comment):
    claim = f"{path}:{comment['line']}: {comment['problem']}"
    verdict = await run(
        f"A reviewer claims this:\n{claim}\n\nTry to disprove it: read the code and its callers, "
        "and run it if you can. It is real only if you can say which input goes wrong, and how.",
        VERDICT,
        readonly=True,
    )
    if verdict.status != "done":
        return "Not verified", f"{claim} ({verdict.error})"
    if not verdict.value["real"]:
        return "Dismissed", claim
    progress(f"Confirmed {claim}")
    return "Confirmed", f"{claim}\n  {verdict.value['reason']}"


async def review(path):
    found = await run(
        f"Review the changes to {path}, which `git diff {revision} -- {quote(path)}` shows; if it "
        f"shows none, the whole file is new. Look for {focus}. List only what you can point to, "
        "and nothing if all is well.",
        COMMENTS,
        readonly=True,
    )
    if found.status != "done":
        return [("Not reviewed", f"{path} ({found.error})")]
    return await asyncio.gather(*[verify(path, comment) for comment in found.value])


outcomes = [each for one in await asyncio.gather(*[review(path) for path in paths]) for each in one]
not_reviewed = [text for kind, text in outcomes if kind == "Not reviewed"]
if len(not_reviewed) == len(paths):
    raise ValueError(f"Nothing was reviewed: {not_reviewed[0]}")
dismissed = len([kind for kind, _ in outcomes if kind == "Dismissed"])
lines = [f"{kind}: {text}" for kind, text in outcomes if kind != "Dismissed"]
comments = len([kind for kind, _ in outcomes if kind != "Not reviewed"])
"\n".join([*lines, f"Files: {len(paths)}. Comments: {comments}. Dismissed: {dismissed}."])
