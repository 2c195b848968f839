"""Roles: Markdown files that describe a kind of child, as Claude Code and Pi users write them."""

import os
import re
from contextlib import suppress
from pathlib import Path

from pydantic import AliasChoices, Field

from coordinator import ConfigError, Host, Json
from coordinator.files import read_text
from coordinator.resources.folders import walk
from coordinator.resources.front_matter import read_front_matter
from coordinator.resources.json_files import validate
from coordinator.resources.listing import fit_list
from coordinator.text import loose_name, one_line
from subagents.options import OPTIONS, By, set_by
from subagents.run.request import HasOptions, forbidden_to, with_options

_BUNDLED = Path(__file__).parents[1] / "agents"
_PROJECT_FOLDERS = (".pi/agents", ".claude/agents", ".coordinator/agents")
_SUGGESTED = 15
_TOOL_NAMES = {
    "webfetch": "web_fetch",
    "fetch": "web_fetch",
    "glob": "find",
    "multiedit": "edit",
    "task": "subagent",
    "agent": "subagent",
}
_ALLOWING = ("tools", "allowedtools")
_DENYING = ("disallowedtools", "deniedtools", "denytools", "excludetools")
_LIMITING = ("readonly", "isolation", "protect", "permissionmode", "maxturns", "maxcost")
_RESTRICTING = (*_ALLOWING, *_DENYING, *_LIMITING)
"""A role is refused if it has a key that looks like a misspelling of one of these."""
_HARMLESS = {"name", "description", "model", "thinking", "effort", "background", "color"}
_UNSUPPORTED_RESTRICTIONS = ("permission", "permissions", "sandbox", "sandboxmode")
_UNSUPPORTED = ("hooks", "skills", "mcpservers", "memory")
_OPEN_MODES = ("default", "acceptedits", "dontask", "auto", "bypasspermissions", "inherit")


def tool_name(written: str) -> str:
    """Our name for a tool that another agent names differently. For example, `Glob` is `find`."""
    name = written.strip()
    return name if "__" in name else _TOOL_NAMES.get(name.lower(), name.lower())


# A role's `tools` are patterns, and are read together with its `disallowedTools`.
@with_options(name for name in set_by(By.ROLE) if name != "tools")
class Role(HasOptions):
    name: str
    path: Path = Path()
    body: str = ""
    description: str = ""
    tools: list[str] | None = None
    disallowed: list[str] | None = None
    background: bool = Field(False, validation_alias=AliasChoices("background", "runinbackground"))
    left_out: list[str] = Field(default_factory=list)
    """What its file asks for and it does not get, each with the reason."""
    narrowed: bool = False
    """Its file allows some tool only in part."""
    refusal: str = Field("", validation_alias="_refusal")
    """Why it cannot be used."""


def load_roles(host: Host, *, name_replaced: bool = False) -> dict[str, Role]:
    """Load the roles, by lower-case name. A role in a later folder replaces an earlier one.

    That holds even if the later file is broken, since the earlier role may be allowed more. With
    `name_replaced`, replacements are reported too.
    """
    project = [top / name for top in host.trusted_folders[::-1] for name in _PROJECT_FOLDERS]
    roles: dict[str, Role] = {}
    for top in (_BUNDLED, host.home / "agents", *project):
        found = (folder / n for folder, _, names in walk(top) for n in names if n[0] != ".")
        for path in sorted(p for p in found if p.suffix.lower() == ".md" or not os.path.exists(p)):
            fields: Json = {}
            try:
                fields, body = read_front_matter(path)
                if not fields and path.stem.lower() == "readme":
                    continue
                role = _role_from(fields, body, path)
            except ConfigError as error:
                host.warn(f"Skipped role {error}")
                name = str(fields.get("name") or _name_in_broken(path))
                role = Role.model_validate({"name": name, "path": path, "_refusal": str(error)})
            lost = roles.get(role.name.lower())
            if lost and (name_replaced or lost.path.is_relative_to(top)):
                host.warn(f"Skipped role {lost.path}: {path} has the same name")
            roles[role.name.lower()] = role
    return roles


def _name_in_broken(path: Path) -> str:
    with suppress(ConfigError):
        if line := re.search(r"(?m)^name:[ \t\"']*([\w-]+)", read_text(path) or ""):
            return line[1]
    return path.stem


def _role_from(fields: Json, body: str, path: Path) -> Role:
    if not fields and not body:  # it would be allowed everything
        raise ConfigError(f"{path}: it is empty")
    given = {loose_name(key): value for key, value in fields.items() if value is not None}
    if problem := _unmet_restriction(given):
        raise ConfigError(f"{path}: {problem}")
    allowed, denied = (_tools_under(keys, given, path) for keys in (_ALLOWING, _DENYING))
    whole = [tool_name(name) for name in allowed or () if "(" not in name]
    narrowed = [name for name in allowed or () if "(" in name and _whole(name) not in whole]
    in_part = dict.fromkeys(_whole(name) for name in [*narrowed, *(denied or ())] if "(" in name)
    left_out = [f"{name} (a tool cannot be allowed in part)" for name in in_part]
    left_out += [f"{key} (not supported)" for key in fields if loose_name(key) in _UNSUPPORTED]
    options = _options_in(given)
    ignored = [name for name in forbidden_to(By.ROLE, options) if name != "name"]
    left_out += [f"{name} (a role cannot set it)" for name in ignored]
    everything = allowed is None or not {"*", "all"}.isdisjoint(whole)
    derived = {
        "path": path,
        "body": body,
        "tools": None if everything else [name for name in whole if name != "none"],
        "disallowed": ["*" if name == "all" else name for name in map(_whole, denied or ())],
        "left_out": left_out,
        "narrowed": bool(narrowed),
    }
    if loose_name(given.get("permissionmode")) == "plan":
        derived["readonly"] = True
    return validate(Role, {"name": path.stem, **given, **options, **derived}, path)


def _options_in(given: Json) -> Json:
    """The start options in a role's file, under their own names and with their usual values."""
    options = {name: given[loose_name(name)] for name in OPTIONS if loose_name(name) in given}
    thinking = given.get("thinking", given.get("effort", "inherit"))
    if thinking is False:  # YAML reads `off` so
        thinking = "off"
    options["thinking"] = None if thinking in (True, "inherit") else str(thinking).lower()
    isolation = given.get("isolation", False)
    word = "worktree" if isolation is True else str(isolation).lower()
    options["isolation"] = None if word in ("false", "off", "none", "inherit") else word
    return options


def _unmet_restriction(given: Json) -> str | None:
    mode = given.get("permissionmode", "default")
    if loose_name(mode) not in ("plan", *_OPEN_MODES):
        return f"permissionMode {mode} is unknown; plan makes a role read-only"
    if "pretooluse" in loose_name(given.get("hooks")):
        return "its PreToolUse hooks cannot run here; write that guard as an extension"
    if given.get("disabled") is True or given.get("enabled") is False:
        return "it is disabled"
    for key in sorted(given.keys() - _HARMLESS - {*_RESTRICTING}):
        from difflib import get_close_matches

        if key in _UNSUPPORTED_RESTRICTIONS or key == "disallowed":
            return f"{key} cannot be applied; use readonly, tools or disallowedTools"
        if close := get_close_matches(key, _RESTRICTING, n=1, cutoff=0.85):
            return f"there is no key {key}; did you mean {close[0]}?"
    return None


def _tools_under(keys: tuple[str, ...], given: Json, path: Path) -> list[str] | None:
    """Names are parted by commas or spaces, except inside a pattern such as `Bash(git add:*)`."""
    values = [given[key] for key in keys if key in given]
    parts = [part for value in values for part in (value if isinstance(value, list) else [value])]
    if not all(isinstance(part, str) for part in parts):
        raise ConfigError(f"{path}: tools must be a list of names, such as Read, Grep")
    names = re.findall(r"[^\s,;(]+(?:\s*\([^)]*\)?)?", ",".join(parts))
    return [re.sub(r"\s*\(\*?\)$", "", name) for name in names] if values else None


def _whole(written: str) -> str:
    return tool_name(written.partition("(")[0])


def usable(roles: dict[str, Role]) -> dict[str, Role]:
    return {name: role for name, role in roles.items() if not role.refusal}


def list_roles(roles: dict[str, Role]) -> str:
    """Where not all fit, the bundled ones and then the project's are described."""
    nearest = [*usable(roles).values()][::-1]
    nearest.sort(key=lambda role: role.path.parent != _BUNDLED)
    lines, rest = fit_list(nearest, _line, 400)
    lines.sort()
    if rest:
        names = one_line(", ".join(role.name for role in rest), 4000)
        how = 'to search all roles, start with agent "?WORDS", which starts nothing'
        lines.append(f"{len(rest):,} more ({how}): {names}")
    return "\n".join(["Roles for the subagent tool's optional `agent` field:", *lines])


def suggest_roles(roles: dict[str, Role], wanted: str) -> str:
    """What to tell a caller that named no known role."""
    known = usable(roles)
    if len(known) <= _SUGGESTED and not wanted.startswith("?"):
        return f"use one of: {', '.join(known)}"
    from difflib import SequenceMatcher

    words = re.findall(r"[^\W_]+", wanted := wanted[:200].lower())

    def likeness(name: str) -> float:
        about = known[name].description.lower()
        hits = sum(2 * (word in name) + (word in about) for word in words)
        return hits + SequenceMatcher(None, wanted, name).ratio()

    best = sorted(known, key=likeness, reverse=True)[:_SUGGESTED]
    return "\n".join(["use one of the nearest:", *(_line(known[name], 200) for name in best)])


def _line(role: Role, width: int) -> str:
    return f"- {role.name}: {one_line(role.description, width)}"
