"""Any ID or item's text works in any command."""

import json

from tests.subagents.merging.test_tip import job as job
from tests.support.scripted_job import item


def listed(job, *arguments):
    children = json.loads(job.command("list", "--json", *arguments))["children"]
    return [child["task"].split()[1] for child in children]


def test_ids_and_items_are_found_in_older_sessions_and_commands_take_several(job):
    items = [item(f"{name}.py", f"echo {name} > {name}.py") for name in "abc"]
    items.append(item("d.py", "echo bad > d.py"))
    job.run(items, "--merge", "--check", "! grep bad {item}", code=1)
    first = json.loads(job.command("jobs", "--json"))[0]["id"][:8]
    (job.place.root / "out.jsonl").unlink()
    job.run([item("c.py", "echo newer >> c.py"), item("e.py", "echo e > e.py")], "--merge")

    everything = job.command("diff", first)
    assert ": a.py (merged)\n" in everything
    assert ": d.py (failed)\n" in everything
    assert "+a\n" in job.command("diff", "./a.py")
    assert "+a\n" not in job.command("diff", first, "--state", "unmerged")
    assert "+newer" in job.command("diff", "c.py")
    assert "+newer" not in job.command("diff", "c.py", "--session", first)
    assert "Item: b.py" in job.command("show", "b.py")
    assert listed(job) == ["c.py", "e.py"]
    assert listed(job, first, "--state", "failed") == ["d.py"]
    assert "3/4" in job.command("jobs")
    job.command("attach", "a.py", code=1)

    # A typo stops all of it, and a short start of a job's ID does not stand for the job.
    assert "has the ID or item" in job.command("undo", "a.py", first[:3], code=2)
    assert "Nothing of" in job.command("undo", "a.py", "d.py", "b.py", "e.py", code=1)
    assert sorted(path.name for path in job.place.cwd.glob("?.py")) == ["c.py"]

    job.runs.clear()
    job.command("retry", "a.py", "b.py", "Look again")
    assert job.runs == {"a.py": 1, "b.py": 1}
    assert "Look again" in job.command("show", "b.py")
    job.command("retry", "a.py", "b.py", "typo.py", code=2)
    job.command("discard", "d.py", "e.py")
    job.command("merge", "a.py", "b.py")
    assert listed(job, first, "--state", "merged") == ["a.py", "b.py", "c.py"]
