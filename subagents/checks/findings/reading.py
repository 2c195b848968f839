"""Turns a command's output into findings."""

import re

from subagents.checks.findings.model import Finding, Findings

_COLOUR = re.compile(r"\x1b\[[0-9;:]*[mK]")
_DIAGNOSTIC = re.compile(r"([^\s:]+\.\w+):(\d+)(?::\d+)?: (?:error|warning): (.*)")
_TEST = re.compile(r"(FAILED|ERROR) ([^\s:]+\.\w+)(?:::(.+?))?(?: - (.*))?")


def read_findings(output: str, root: str) -> Findings:
    """The findings in the output of a command that ran in the absolute folder `root`."""
    items, complete = [], True
    for whole_line in _COLOUR.sub("", output).replace(f"{root}/", "").splitlines():
        line = whole_line[:1000]
        diagnostic, test = _DIAGNOSTIC.fullmatch(line), _TEST.fullmatch(line)
        if diagnostic:
            path = diagnostic[1]
            items.append(Finding(path, int(diagnostic[2]), "", diagnostic[3], (path,)))
        elif test:
            items.append(Finding(test[2], 0, test[3] or "", test[4] or "", (test[2],), True))
        elif line.startswith("!!!") or "errors prevented further checking" in line:
            complete = False
    return Findings(items, complete)
