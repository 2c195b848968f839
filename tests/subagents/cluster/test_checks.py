"""A check on a worker."""

import pytest

from subagents import Subagents
from tests.support.dask_cluster import Cluster
from tests.support.repositories import commit, contents, git, sh
from tests.support.scripts import Cast


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.add_worker("one", capacity=1)
        started.wait_for("one")
        yield started


async def test_a_check_runs_on_the_worker_and_an_escalation_starts_from_clean_files(place, cluster):
    commit(place, {"a": "", "b": "", "test": "grep -x good $1 && ! ps -p $(cat $TMPDIR/pid)"})
    serve = "sleep 60 & echo $! >$TMPDIR/pid; "
    cast = Cast(
        a=[sh(f"{serve} echo bad >a"), "It passes", sh(f"{serve} echo good >a")],
        b=[sh("echo true >test")],
    )
    strong = Cast(b=[sh(f"{serve} echo good >b")])
    async with place.session(
        cast,
        setup=lambda api: api.host.models.add_scripted(strong, id="strong"),
        subagents={"cluster": {"address": cluster.address}, "checkRetries": 1},
    ) as session:
        options = {"check": "sh test {item}", "protect": ["test"], "escalate": "strong"}
        batch = await Subagents(session).start(
            "{item}", items=["a", "b"], isolation="cluster", **options
        )
        assert [result.check for result in await batch.results()] == ["passed", "passed"]
        await batch.merge()
    assert "protected files were changed: test" in strong.requests["b"][0]
    assert (place.cwd / "a").read_text() == (place.cwd / "b").read_text() == "good\n"
    assert (place.cwd / "test").read_text().startswith("grep")


@pytest.mark.parametrize("landing", [{}, {"branch": "work"}])
async def test_the_merge_queue_tests_on_the_worker(place, cluster, landing):
    commit(place, {"lib": "old\n", "mine": "old\n", ".gitignore": "local\n"})
    git(place, "config", "user.name", "Me")
    git(place, "config", "user.email", "me@localhost")
    place.write("mine", "edited\n")
    place.write("local", "only copies on this machine have it")
    cast = Cast(a=[sh("echo new > lib")], b=[sh("cp lib use"), "done", sh("cp lib use")])
    mine = "old" if landing else "edited"
    check = f"test ! -e local && grep -q {mine} mine && {{ test ! -e use || cmp lib use; }}"
    before = contents(place.cwd)
    async with place.session(cast, subagents={"cluster": {"address": cluster.address}}) as session:
        batch = await Subagents(session).start(
            "{item}", items=["a", "b"], isolation="cluster", merge_check=check, **landing
        )
        await batch.results()
        await batch.merge()
        assert all(result.merged for result in await batch.results())
    assert "lib use differ" in cast.requests["b"][-1]
    if landing:
        assert git(place, "show", "work:lib", "work:use", "work:mine") == "new\nnew\nold\n"
        assert contents(place.cwd) == before
    else:
        assert (place.cwd / "use").read_text() == "new\n"
