"""Merges follow `.gitattributes`."""

from tests.support.repositories import act, commit, git, must, sh
from tests.support.scripts import Cast


async def test_gits_own_merge_drivers_apply_and_no_configured_one_runs(place):
    attributes = {
        ".gitattributes": "custom merge=mine\nlock -merge\n",
        "docs/.gitattributes": "CHANGES.md merge=union\n",
    }
    commit(place, attributes | {"docs/CHANGES.md": "old\n", "custom": "", "lock": "1\n2\n3\n4\n"})
    git(place, "config", "merge.mine.driver", f"touch {place.root}/ran")
    cast = Cast(
        a=[sh("echo a >> docs/CHANGES.md; echo a > custom; sed -i s/1/a/ lock")],
        b=[sh("echo b >> docs/CHANGES.md")],
        c=[sh("echo c > custom")],
        d=[sh("sed -i s/4/d/ lock")],
    )
    async with place.session(cast) as session:
        await must(session, "start", task="{item}", name="x", items=[*"abcd"], isolation="worktree")
        await act(session, "merge", id="x")
        merged = [(place.cwd / name).read_text() for name in ("docs/CHANGES.md", "custom", "lock")]
        assert merged == ["old\na\nb\n", "a\n", "a\n2\n3\n4\n"]
    assert not (place.root / "ran").exists()
