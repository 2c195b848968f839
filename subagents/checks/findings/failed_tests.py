"""Reads the reports of test runners.

Each `read_` function gets one block of output, as `formats.py` cuts it, and the project's folder.
"""

import os
import posixpath
import re
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from subagents.checks.findings.locations import PATH, distinct, locations_in, project_path
from subagents.checks.findings.model import Finding

_EXCEPTION = re.compile(r"[\w.]+(?:Error|Exception)\b")


def _failure(
    name: str, message: str, locations: list[tuple[str, int]], path: str = "", fatal: bool = False
) -> Finding:
    """A failed test. `locations` are those of its traceback, with the deepest first."""
    named = [file for file, _ in locations]
    path = project_path(path)
    if named and not path:  # the runner does not say which file the test is in
        test_files = [file for file in named if "test" in posixpath.basename(file)]
        path = (test_files or named)[-1]
    line = dict(locations).get(path, 0)
    return Finding(path, line, name, message, distinct(*named, path), True, fatal)


def _first_line(text: str) -> str:
    return text.lstrip().partition("\n")[0]


def _sections(heading: str, text: str) -> Iterator[tuple[str, str]]:
    """Cut `text` at each heading. Yields the heading's one group, and the text that follows."""
    parts = re.split(heading, text, flags=re.MULTILINE)
    return zip(parts[1::2], parts[2::2], strict=True)


def _python_error(traceback: str) -> str:
    """The line that names the last exception, in Python's own format or in pytest's."""
    marked = re.findall(r"(?m)(?:^E(?: .*)?$\n?)+", traceback)
    if marked:
        lines: list[str] = [line[1:].strip() for line in marked[-1].splitlines()]
        if lines[0].startswith('File "'):  # a syntax error first quotes the source
            return next(filter(_EXCEPTION.match, reversed(lines)), lines[0])
        return lines[0]
    after_frames = traceback.rpartition('\n  File "')[2]
    unindented = re.search(r"\n(\S.*)", after_frames)
    return unindented[1] if unindented else ""


def read_python_crash(block: str, root: str) -> Iterator[Finding]:
    """A traceback outside any test. It is a finding of the deepest project file."""
    locations = locations_in(block)[::-1]
    if locations:
        files = distinct(*(file for file, _ in locations))
        yield Finding(*locations[0], "", _python_error(block), files, fatal=True)


def read_unittest(block: str, root: str) -> Iterator[Finding]:
    name = _first_line(block.lstrip("=\n")).partition(": ")[2]
    fatal = "unittest.loader._FailedTest" in name or name.startswith(("setUpClass", "setUpModule"))
    yield _failure(name, _python_error(block), locations_in(block)[::-1], fatal=fatal)


def read_pytest(block: str, root: str) -> Iterator[Finding]:
    """Pair each line of pytest's summary, which names the test's file, with its traceback."""
    details, _, summary = block.rpartition(" short test summary info ")
    details = re.split(r"\n=+ (?:PASSES|XFAILURES|XPASSES) =", details or block)[0]
    tracebacks: dict[str, deque[str]] = defaultdict(deque)
    for title, text in _sections(r"^_+ (?!_ )(.+) _+$", details):
        title = re.sub(r"^ERROR (?:at \w+ of|collecting)", "ERROR", title)
        title = title.removeprefix("[doctest] ")
        tracebacks[title].append(re.split(r"\n(?:-+ Captured |=+ \w)", text)[0])

    summary_line = rf"(?m)^(FAILED|ERROR) ({PATH}|\S+?)(?:::([^\[\n]+?(?:\[.*?\])?))?(?: - (.*))?$"
    for outcome, path, name, short_message in re.findall(summary_line, summary):
        function, bracket, parameters = name.partition("[")
        title = function.replace("::", ".") + bracket + parameters or path
        waiting = tracebacks[f"ERROR {title}" if outcome == "ERROR" else title]
        traceback = waiting.popleft() if waiting else ""
        message = _python_error(traceback) or short_message
        yield _failure(name, message, locations_in(traceback)[::-1], path, fatal=not name)
    # An option such as `-rs` leaves failures out of the summary.
    for title, unpaired in tracebacks.items():
        for traceback in unpaired:
            locations = locations_in(traceback)[::-1]
            if locations:
                yield _failure(title, _python_error(traceback), locations)


def read_jest(block: str, root: str) -> Iterator[Finding]:
    path = re.sub(r" \([^()]*\)$", "", _first_line(block)).split()[-1]
    for name, text in _sections(r"^  ● (.+)$", block):
        if name != "Console":
            fatal = name == "Test suite failed to run"
            yield _failure(name, _first_line(text), locations_in(text), path, fatal)


def read_vitest(block: str, root: str) -> Iterator[Finding]:
    """Tests that failed with the same error are listed together, above that error."""
    heading = r"(?m)^ FAIL  (?:\|[^|\n]*\| | \S+  )?(.+?)(?: > (.+)| \[ .*)$"
    error = re.sub(heading, "", block)
    message, locations = _first_line(error), locations_in(error)
    for path, name in re.findall(heading, block):
        yield _failure(name, message, locations, path, fatal=not name)


def read_vitest_unhandled(block: str, root: str) -> Iterator[Finding]:
    error = block.lstrip().partition("\n")[2]
    yield _failure("", _first_line(error), locations_in(error), fatal=True)


def read_cargo_test(block: str, root: str) -> Iterator[Finding]:
    for name, text in _sections(r"^---- (.+) stdout ----$", block):
        panic = re.search(r"(?m)^thread '.*\n(.*)", text)
        message = panic[1] if panic else text.strip().rpartition("\n")[2]
        # A documentation test's name holds its line number.
        yield _failure(re.sub(r" \(line \d+\)", "", name), message, locations_in(text))


def read_go_test(block: str, root: str) -> Iterator[Finding]:
    """One package's tests. With `-v`, what a test logs comes before the line with its verdict."""
    logs: dict[str, list[str]] = defaultdict(list)
    failed = []
    for heading, text in _sections(r"^ *((?:=== [A-Z]+ +|--- [A-Z]+: )\S+).*", block):
        name = heading.split()[-1]
        logs[name].append(text)
        if heading.startswith("--- FAIL"):
            failed.append(name)
    if not failed:
        return
    folder = _go_folder(block, root)
    parents = {name.rpartition("/")[0] for name in failed}
    for name in failed:
        log = "".join(logs.pop(name, [])).partition("\nFAIL")[0]
        if name in parents and not log.strip():
            continue  # it failed only because a subtest did
        # A log line gives only the file's name, without the package's folder.
        log = re.sub(r"(?m)^ +(?=[^\s/]+\.go:\d)", lambda _: f" {folder}", log)
        messages = re.split(r"(?m)^ \S+\.go:\d+: ", log)[1:]
        panic = re.search(r"(?m)^panic: .*", log)
        message = panic[0] if panic else _first_line(messages[-1] if messages else "")
        yield _failure(name, message, locations_in(log))


def _go_folder(block: str, root: str) -> str:
    """The folder of the package that the block's last line names. "/" if it is unknown."""
    package = re.search(r"\nFAIL\t(\S+)", block)
    module_file, module = os.path.join(root, "go.mod"), None
    if os.path.isfile(module_file):
        with suppress(OSError), open(module_file, errors="replace") as file:
            module = re.search(r'(?m)^module\s+"?([^\s"]+)', file.read(10_000))
    if package and module and f"{package[1]}/".startswith(f"{module[1]}/"):
        return f"{package[1]}/".removeprefix(f"{module[1]}/")
    return "/"
