"""Items as lines and as records."""

import csv
import io
import json
import shlex
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from coordinator import Reply, UsageError, text_of
from subagents import Subagents
from subagents.items.files import parse_items
from subagents.items.templates import fill, require_fields, task_for

RECORDS = [{"path": "a.py", "note": 'x, "y"'}, {"path": "b.py", "note": "two\nlines"}]
ROWS = 'path,note\na.py,"x, ""y"""\nb.py,"two\nlines"\n'
JSON_LINES = "\n\n".join(map(json.dumps, RECORDS))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(RECORDS, indent=2)),
        ("a.JSON", json.dumps({"files": RECORDS})),
        ("a.json", JSON_LINES),
        ("a.jsonl", JSON_LINES),
        ("stdin", JSON_LINES),
        ("stdin", json.dumps(RECORDS, indent=2)),
        ("a.csv", ROWS.replace("\n", "\r\n")),
        ("a.csv", f"Open work\n\n{ROWS}\n,\n"),
        ("a.csv", f"Open work,\n{ROWS}path,note\n"),
        ("a.csv", 'path;note;\na.py;"x, ""y""";\nb.py;"two\nlines";\n'),
        ("a.csv", 'sep=|\npath|note\na.py|x, "y"\nb.py|"two\nlines"'),
        ("a.csv", 'path, note\na.py, "x, ""y"""\nb.py, "two\nlines"\n'),
        ("a.tsv", 'path\tnote\na.py\t"x, ""y"""\nb.py\t"two\nlines"\n'),
    ],
)
def test_each_format_gives_the_same_records(name, text):
    assert parse_items(text, name, "Fix {path}") == RECORDS
    assert parse_items(text, name, "Fix it") == RECORDS


@pytest.mark.parametrize(
    ("name", "text", "items"),
    [
        ("stdin", '"r\\303\\251sum\\303\\251.py"\n"a\\nb"\n', ["résumé.py", '"a\\nb"']),
        ("a.txt", "[slug].tsx\n{a}\na,b", ["[slug].tsx", "{a}", "a,b"]),
        ("a.json", '[0, "a", null, " ", [1], 1e999]', ["0", "a", "[1]", "1e999"]),
        ("a.jsonl", '{"tags": ["a", "b"]}\n', [{"tags": ["a", "b"]}]),
        ("a.jsonl", '{"id": 123456789012345678901}', [{"id": "123456789012345678901"}]),
        ("a.csv", "title\nOne; two\nThree\n", [{"title": "One; two"}, {"title": "Three"}]),
        ("a.csv", "module\na.py\n", [{"module": "a.py"}]),
        ("a.txt", '[1] "a"x\nitem', ['[1] "a"x', "item"]),
        ("a.tsv", 'a\tb\n"x" y\t007\n', [{"a": '"x" y', "b": "007"}]),
        ("a.tsv", "ITEM,n\na,1\n", [{"item": "a", "n": "1"}]),
        ("stdin", "./a b.py\0./two\nlines.py\0", ["./a b.py", "./two\nlines.py"]),
        ("stdin", '{"path": "a"}\n', [{"path": "a"}]),
        ("a.csv", ",a\n0,x\n", [{"column1": "0", "a": "x"}]),
    ],
)
def test_other_items(name, text, items):
    assert parse_items(text, name, "{item}") == items


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "a.py\nb.py\n", "line 1: 'a.py' looks like a value"),
        ("a.csv", "Ann,31\nBo,40\n", "'31' looks like a value"),
        ("a.csv", "path,path\na,b\n", "two columns"),
        ("a.csv", "path,n\na,1\nb,2\nTotal,3", "line 4: this looks like a total"),
        ("a.csv", "path,n\n,(kB)\na,1", "line 2: this looks like units"),
        ("a.csv", "path,note\na,b\nc,d,e\n", "line 3: 3 cells"),
        ("a.csv", "path,note\na,b\nTotal: 1\n", "line 3: 1 cell"),
        ("a.csv", 'path,note\na,"b\nc,d\n', "line 2: a quoted cell"),
        ("a.csv", "path,n\n,kB\na,1", "line 2: it has no path"),
        ("a.csv", "Details,,Size\nfile,owner,n\na,b,1", "line 1: a column has no name"),
        ("a.csv", "file,n\n,-\na,1", "line 2: this looks like units"),
        ("a.csv", "alice\nbob\n", "'alice' looks like a value"),
        ("stdin", '[\n"a",\n"b"', "line 3, column 4: not JSON.*--items-format lines"),
        ("a.txt", '{"a": 1}\n{"a": ', "line 2"),
        ("a.txt", '["a", "b",]', "not JSON"),
        ("stdin", "Path;note\na;b\n", "header.*--items-format csv"),
        ("a.yml", "- path: a\n  note: b\n", "YAML is not read"),
        ("a.json", '{"total": 1, "files": ["a"]}', "jq .files"),
        ("stdin", '{"total_count":2,"items":["a","b"]}\n', "jq .items"),
        ("a.txt", "a.py\nb.py\n".encode("utf-16-le").decode(), "save it as UTF-8"),
        ("a.csv", "a.py\0b.py\0", "NUL"),
        ("a.jsonl", '{"a": 1}\n{"a": ', "line 2"),
        pytest.param("a.json", "[" * 99 + "]" * 99, "nested", id="deep"),
        pytest.param("a.json", "[" * 99_999, "nested", id="deeper"),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_cause(name, text, cause):
    with pytest.raises(UsageError, match=cause):
        parse_items(text, name, "Fix {path}")


CELLS = st.text('ab,;|\t"\n é').map(lambda text: f"x{text}x")


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1), st.sampled_from(",;\t"))
def test_what_a_spreadsheet_saves_comes_back(rows, delimiter):
    saved = io.StringIO()
    csv.writer(saved, delimiter=delimiter).writerows([("one", "two"), *rows])
    assert parse_items(saved.getvalue(), "a.csv", "{one}") == [
        {"one": a, "two": b} for a, b in rows
    ]


def test_fields_fill_a_task_or_a_command():
    record = {"path": "a b", "n": 2, "report": {"why": "{n}"}}
    assert task_for("{path} {n} {report.why} {x} {}", record) == "a b 2 {n} {x} {}"
    assert task_for("Do {item}", {"n": "é"}) == 'Do {"n": "é"}'
    assert task_for("Do {item}", {"item": "a", "n": 1}) == "Do a"
    assert task_for("Do {x}", {"item": "a", "n": 1}) == 'Do {x}\n\nItem: {"item": "a", "n": 1}'
    assert task_for("{at.1.uri} {at.2}", {"at": [{}, {"uri": "a.py"}]}) == "a.py {at.2}"
    assert task_for("Do {n}", "a") == "Do {n}\n\nItem: a"
    assert fill("pytest {path} ${HOME}", record, shlex.quote) == "pytest 'a b' ${HOME}"


def test_a_field_in_another_case_is_refused_unless_it_is_the_shells():
    with pytest.raises(UsageError, match=r"no \{owner}; write \{Owner}"):
        require_fields("test {owner}", [{"Owner": "a"}])
    require_fields("PATH=${PATH} make {Owner}", [{"Owner": "a", "path": "b"}])


def test_a_word_that_no_item_has_is_refused_unless_it_is_marked_as_text():
    for name, item in (("file", "a"), ("item.path", "a"), ("report.why", {"report": {}})):
        with pytest.raises(UsageError, match=rf"{{{name}}} is no field .* write \\{{{name}}}"):
            require_fields(f"Do {{{name}}}", [item])
    text = r"\{file} \{item} ${item} {{item}} {} {a,b} {print $1} a\{3}"
    require_fields(text, ["a"])
    shown = r"{file} {item} ${item} {{item}} {} {a,b} {print $1} a\{3}"
    assert task_for(text, "a") == f"{shown}\n\nItem: a"
    assert task_for(text + " {item}", "a") == f"{shown} a"


def echo(request):
    return Reply(text_of(request.messages[0]["content"]))


async def test_python_and_the_tool_take_records_and_files(place):
    path = place.write("a.csv", ROWS)
    async with place.session(echo) as session:
        agents = Subagents(session)
        for items in (
            RECORDS,
            path,
            [record | {"path": Path(record["path"])} for record in RECORDS],
        ):
            results = await agents.map("Fix {path}", items)
            assert [(r.text, r.record) for r in results] == [
                (f"Fix {r['path']}", r) for r in RECORDS
            ]
        for items in (RECORDS, "a.csv"):
            call = {"action": "start", "task": "Fix {path}", "items": items}
            report = text_of((await session.call_tool("subagent", call))["content"])
            assert "2 done" in report
        call = {"action": "start", "task": "Explain f'{name}'", "items": []}
        assert "Explain f'{name}'" in text_of(
            (await session.call_tool("subagent", call))["content"]
        )
        spent = session.spending.combined["cost"]["total"]
        with pytest.raises(UsageError, match="Item 2 has no field 'note'"):
            await agents.map("{note}", [RECORDS[0], {"path": "c.py"}])
        assert session.spending.combined["cost"]["total"] == spent
