"""Reads SARIF, the JSON format that many analysers can print."""

import json
import re
from typing import Any
from urllib.parse import unquote

from subagents.checks.findings.locations import distinct, project_path
from subagents.checks.findings.model import Finding, Findings

_START = re.compile(r'\n(?=\{\s*"(?:\$schema": ?"[^"\n]*sarif|version": ?"2\.1\.0"|runs": ?\[))')


def read_sarif(output: str, root: str) -> Findings:
    """The results of each SARIF document that begins a line of `output`."""
    items: list[Finding] = []
    complete = True
    for text in _START.split(output)[1:]:
        try:
            document, _ = json.JSONDecoder().raw_decode(text)
            for run in document["runs"]:
                results = filter(_is_problem, run.get("results", []))
                items += [_finding(result, root) for result in results]
                for invocation in run.get("invocations", []):
                    if invocation.get("executionSuccessful") is False:
                        complete = False
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            complete = False  # it is cut off, or is not SARIF after all
    return Findings(items, complete)


def _is_problem(result: dict[str, Any]) -> bool:
    return result.get("kind", "fail") == "fail" and not result.get("suppressions")


def _finding(result: dict[str, Any], root: str) -> Finding:
    paths, lines = [], []
    for location in [*(result.get("locations") or [{}]), *result.get("relatedLocations", [])]:
        physical = location.get("physicalLocation", {})
        uri = unquote(physical.get("artifactLocation", {}).get("uri", ""))
        paths.append(project_path(uri.removeprefix("file://").removeprefix(f"{root}/")))
        lines.append(int(physical.get("region", {}).get("startLine", 0)))
    rule, message = str(result.get("ruleId") or ""), str(result["message"].get("text", ""))
    return Finding(paths[0], lines[0], rule, message, distinct(*paths))
