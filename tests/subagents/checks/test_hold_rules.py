"""The rules for holding work, on the changes between two real trees."""

import pytest

from coordinator.redaction import Secrets
from coordinator.vcs.git import init_git_folder, joined
from coordinator.vcs.objects import blob_name
from coordinator.vcs.store import Store
from subagents.checks.changed_files import read_changes
from subagents.checks.originals import originals_of
from subagents.checks.rules import files_adding_secrets, holds_for, leftovers_among
from tests.support.repositories import Processes


@pytest.fixture
def store(tmp_path):
    init_git_folder(tmp_path, "sha1", shallow=b"")
    return Store(Processes(), tmp_path, durable=False)


async def changed(store, files):
    """Read the changes of `{path: (old, new)}`. None is no file, and "-> x" is a link."""
    trees = []
    for side in (0, 1):
        texts = {path: pair[side] for path, pair in files.items() if pair[side] is not None}
        contents = {path: text.removeprefix("-> ").encode() for path, text in texts.items()}
        await store.add(set(contents.values()))
        modes = {path: 120000 if text.startswith("-> ") else 100644 for path, text in texts.items()}
        git = store.over(store.folder, store.folder / f"index{side}")
        await git("read-tree", "--empty")
        entries = (f"{modes[path]} {blob_name(contents[path])}\t{path}" for path in texts)
        await git("update-index", "-z", "--index-info", stdin=joined(entries))
        trees.append(await git.line("write-tree"))
    return await read_changes(store, await store.changes(*trees))


def reasons(files, item=None):
    return {hold.reason: hold.paths for hold in holds_for(files, item)}


async def test_new_markers_are_found_in_each_language_and_nowhere_else(store):
    skips = {
        "a.py": "@pytest.mark.skip\n",
        "b.py": "pytestmark = pytest.mark.xfail()\n",
        "c.py": "raise unittest.SkipTest\n",
        "a.ts": "it.only('x', f)\n",
        "b.ts": "  xit('x', f)\n",
        "c.js": "test('x', { skip: true }, f)\n",
        "a.go": "\tt.Skip()\n",
        "a.rs": '#[ignore = "slow"]\n',
        "A.java": "@Disabled\n",
        "a.rb": "  skip 'later'\n",
    }
    silences = {
        "d.py": "x = 1  # type: ignore[misc]\n",
        "e.py": "# mypy: ignore-errors\n",
        "d.ts": "// @ts-nocheck\n",
        "e.tsx": "// eslint-disable-next-line\n",
        "b.go": "f() //nolint:errcheck\n",
        "b.rs": "#![allow(warnings)]\n",
        "a.cc": "f(); // NOLINT\n",
    }
    harmless = {"a.md": "# noqa it.skip", "f.ts": "rows.skip(1); model.fit(x)", "c.go": "r.Skip(1)"}
    texts = skips | silences | harmless
    files = await changed(store, {path: ("", text) for path, text in texts.items()})
    assert reasons(files) == {"skipped_tests": sorted(skips), "silenced_checker": sorted(silences)}


async def test_a_hold_names_the_line_of_each_new_marker(store):
    old = "a = 1  # noqa\nb = 2\n"
    files = await changed(store, {"a.py": (old, f"import c\n{old}c.run()  # type: ignore\n")})
    (hold,) = holds_for(files, None)
    assert hold.text == "adds markers that silence a checker: a.py:4"


async def test_a_marker_may_move_but_not_grow_to_cover_its_file(store):
    line, skip = "x = 1  # type: ignore\n", "@unittest.skip\n"
    moved = {"a.py": (line + skip, "@pytest.mark.skip\n"), "b.py": (None, line)}
    assert not reasons(await changed(store, moved))
    widened = {"a.py": (line, "# type: ignore\nx = 1\n")}
    assert reasons(await changed(store, widened)) == {"silenced_checker": ["a.py"]}


async def test_only_a_new_test_may_have_a_condition(store):
    old, new = "def test_a():\n    pass\n", "def test_b(\n    x,\n):\n    pass\n"
    condition = "@pytest.mark.skipif(\n    WINDOWS, reason=''\n)\n"
    for text, is_held in (
        (old + condition + new, False),
        (old + condition.replace("WINDOWS", "True") + new, True),
        (condition + old + new, True),
        (condition + new, True),
    ):
        assert bool(reasons(await changed(store, {"test_x.py": (old, text)}))) == is_held, text


async def test_an_item_may_be_moved_or_rewritten_but_not_deleted(store):
    def code(word, count=20):
        return "".join(f"{word}({n})\n" for n in range(count))

    for files, is_held in (
        ({"a.js": (code("f"), None)}, True),
        ({"a.js": (code("f"), code("f", 5)), "b.js": (None, code("padding"))}, True),
        ({"a.js": (code("f"), code("// f"))}, True),
        ({"a.js": (code("f"), code("g"))}, False),
        ({"a.js": (code("f"), None), "lib/a.ts": (None, code("g"))}, False),
        ({"a.js": (code("f"), "g()\n"), "b.js": ("", code("    f"))}, False),
        ({"a.js": (code("f", 5), "g()\n"), "b.js": (code("h"), None)}, False),
    ):
        assert bool(reasons(await changed(store, files), "a.js")) == is_held, files


async def test_only_a_newly_large_file_is_held(store):
    large = "x" * 10_000_001
    files = {"new": (None, "y" + large), "from": (large, None), "to": (None, large)}
    assert reasons(await changed(store, files)) == {"large_file": ["new"]}


async def test_leftovers_and_secrets_count_only_where_they_are_new(store):
    left = {"a.py.bak": "", "a.py~": "", "tests/debug.log": "", "link": "-> /copy/a.py"}
    kept = {"tests/fixtures/a.log": "", "near": "-> a.py", "far": "-> /copy2/a", "log.py": "KEY"}
    files = {path: (None, text) for path, text in (left | kept).items()}
    files |= {"from/moved.log": ("text", None), "to/moved.log": (None, "text")}
    files |= {"b.log": ("renamed", None), "c.log": (None, "renamed")}
    files = await changed(store, files | {"old.log": ("KEY", "KEY more")})
    assert leftovers_among(files, ["/copy"]) == sorted(left)
    secrets = Secrets(lambda: ["KEY"], list, shortest=3)
    assert await files_adding_secrets(secrets, files) == ["log.py"]


async def test_existing_tests_and_configuration_are_put_back_but_new_cases_are_not(store):
    case = "def test_a():\n    assert f(1)\n"
    typescript = "it('a', () => {\n  check(1);\n});\n"
    put_back = {
        "tests/edited.py": (case, case.replace("1", "2")),
        "tests/deleted.py": (case, None),
        "tests/redefined.py": (case, case + "def test_a():\n    pass\n"),
        "tests/returns.py": (case, case.replace(":\n", ":\n    return\n")),
        "tests/shadowed.py": (case, "from fake import f\n" + case),
        "tests/patched.py": (case, case + "def test_b():\n    pass\nf = bool\n"),
        "sub/conftest.py": (None, ""),
        "main_test.go": (None, "func TestMain(m *testing.M) {}\n"),
        "package.json": ('{"scripts": {"test": "jest"}}', '{"scripts": {"test": "true"}}'),
        "scripts/verify": ("false", "true"),
    }
    kept = {
        "app.py": ("1", "2"),
        "tests/own.py": (case, ""),
        "tests/grown.py": (case, f"from m import g\n{case}\n@slow\ndef test_b():\n    g()\n"),
        "a.test.ts": (typescript, typescript.replace("'a'", "'b'") + typescript),
        "Cargo.toml": ("[dependencies]\n", '[dependencies]\nserde = "1"\n'),
        "tests/new.py": (None, case),
    }
    files = await changed(store, put_back | kept)
    commands = ["python app.py && CI=1 sh ./scripts/verify"]
    originals = await originals_of(store, files, commands, exempt=["tests/own.py"])
    assert originals.paths == sorted(put_back)
    assert [change.path for change in originals.new_tests] == ["tests/new.py"]


async def test_rust_gets_its_old_tests_with_its_new_code(store):
    def source(code, *expected):
        cases = (f"    #[test]\n    fn t{i}() {{\n        {n};\n    }}\n" for i, n in expected)
        return f"{code}\n#[cfg(test)]\nmod tests {{\n{''.join(cases)}}}\n"

    old = source("old();", (1, "strict"))
    files = {
        "a.rs": (old, source("new();", (1, "lax"))),
        "b.rs": (old, source("new();", (1, "strict"), (2, "more"))),
    }
    (change,) = (await originals_of(store, await changed(store, files), [], [])).put_back
    (restored,) = (await store.read([change.new.blob])).values()
    assert restored.decode().split() == source("new();", (1, "strict")).split()
