"""A branch keeps the parts of a commit that its children do not see."""

from tests.support.repositories import act, commit, git, must, sh
from tests.support.scripts import Cast


async def land_on_branch(place, session, items):
    git(place, "config", "user.name", "Me")
    git(place, "config", "user.email", "me@localhost")
    fields = {"items": items, "isolation": "worktree", "branch": "work"}
    await must(session, "start", task="{item}", name="x", **fields)
    text, _ = await act(session, "merge", id="x")
    return text


async def test_work_inside_a_submodule_is_refused(place):
    commit(place, {"f": ""})
    git(place, "clone", "-q", place.cwd, place.root / "lib")
    git(place, "-c", "protocol.file.allow=always", "submodule", "add", "-q", place.root / "lib")
    git(place, "commit", "-qm", "Add a submodule")
    cast = Cast(a=[sh("mkdir -p lib; echo a > lib/new")], b=[sh("echo b > f")])
    async with place.session(cast) as session:
        assert "lib/new in a submodule" in await land_on_branch(place, session, [*"ab"])
    assert git(place, "diff", "--name-only", "HEAD", "work") == "f\n"


async def test_a_sparse_partial_clone_keeps_the_files_that_it_never_fetched(place):
    origin = place.root / "origin"
    for name in ("in/f", "out/f", "out/g"):
        place.write(origin / name, f"{name}\n")
    for command in ("init -q", "add -A", "commit -qm files", "config uploadpack.allowFilter true"):
        git(place, *command.split(), cwd=origin)
    git(place, "clone", "-q", "--filter=blob:none", "--sparse", f"file://{origin}", ".")
    git(place, "sparse-checkout", "set", "in")
    origin.rename(place.root / "offline")
    cast = Cast(
        a=[sh("git status --short > status; echo a >> in/f")],
        b=[sh("mkdir out; echo b > out/new")],
        c=[sh("mkdir out; echo c > out/f")],
    )

    def changed():
        return git(place, "diff", "--name-only", "--no-renames", "HEAD", "work").split()

    async with place.session(cast) as session:
        assert "writes out/f in a" in await land_on_branch(place, session, [*"abc"])
        assert changed() == ["in/f", "out/new", "status"]
        assert git(place, "show", "work:status") == "?? status\n"
        await must(session, "undo", id="x")
        assert changed() == []
