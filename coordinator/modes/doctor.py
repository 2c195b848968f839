"""`--doctor`: what a session here would get. It runs none of the user's code, and asks nothing."""

import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from coordinator.errors import ModelError
from coordinator.extensions.api import Command
from coordinator.host import Host
from coordinator.modes.process import write_out
from coordinator.resources.claude_code.guards import read_settings
from coordinator.resources.context_files import read_instructions
from coordinator.resources.discovery import ResourceDiscovery
from coordinator.resources.folders import project_folders
from coordinator.resources.mcp import read_servers
from coordinator.resources.selection import NoKeyFound, choose_model
from coordinator.resources.system_prompt import prompt_file
from coordinator.session.dialogs import UI, NoticeLevel
from coordinator.text import counted, one_line

_IMPORT = "a context file can import it with @"
_LIST = "list it under skills or prompts in settings.json"
_IN_PROJECT = {
    _IMPORT: (".cursorrules", ".github/copilot-instructions.md"),
    _LIST: (".pi/skills", ".pi/prompts"),
    "copy it to .coordinator/": (".pi/settings.json", ".pi/mcp.json", ".pi/SYSTEM.md"),
    "extensions here are Python files": (".pi/extensions",),
}
_IN_HOME = {
    _IMPORT: (".claude/CLAUDE.md", ".claude/rules", ".pi/agent/AGENTS.md"),
    _LIST: (".claude/skills", ".claude/commands", ".pi/agent/skills", ".pi/agent/prompts"),
    "link it into the home's agents/": (".claude/agents", ".pi/agent/agents"),
}
"""Other agents' files, by what to do about them."""


class _Notices(UI):
    def __init__(self) -> None:
        self.messages: list[str] = []

    def notify(self, message: str, level: NoticeLevel = "info") -> None:
        self.messages.append(message)


async def run_doctor(host: Host) -> int:
    host.ui = notices = _Notices()
    async with host:
        await host.extensions.ready()
        config = host.configuration
        found = ResourceDiscovery(config, host.extensions)
        servers = read_servers(config, host.secrets) if config.wants_servers else {}
        files = [*config.settings_files.files, host.home / "models.json", *config.claude_files]
        read_settings(config)  # for its notices
        installed = [f"{api.name} (installed)" for api in host.extensions.each(lambda api: [api])]
        report = {
            "Settings": [str(path) for path in files if path.is_file()],
            "Trusted folders": list(map(str, host.trusted_folders)),
            "Models": list(_models(host)),
            "Instructions": list(_instructions(host, found.folders)),
            "Skills": _listed(skill.command for skill in found.skills()),
            "Prompt templates": _listed(_usable(found.templates(), host)),
            "Extensions (not run)": [*map(str, found.extensions()), *installed],
            "MCP servers (not started)": [f"{name}: {s.path}" for name, s in servers.items()],
        }
        for describe in host.extensions.each(lambda api: api.on_doctor):
            report |= await describe()
        skipped = [*notices.messages, *(f"{path}: {why}" for path, why in found.hidden.items())]
        for where, keys in config.settings_files.unread():
            skipped.append(f"{where}: unused, unless by an extension file: {', '.join(keys)}")
        report["Skipped"] = list(dict.fromkeys([*skipped, *_other_agents_files(host, report)]))
        report["Verdict"] = [_verdict(host, len(report["Skipped"]))]
        for heading, lines in report.items():
            shown = (f"  {one_line(host.secrets.redact(line), 2000)}" for line in lines or ["none"])
            write_out("\n".join([heading, *shown]))
    return 0


def _verdict(host: Host, skipped: int) -> str:
    try:
        model, _ = choose_model(host.models, host.options, host.settings, host.settings_files, None)
        host.models.require_key(model)
    except ModelError as error:
        return f"Not ready. {error}"
    words = [f"Ready to use {model.ref}; its key was not tried."]
    if not host.machine.sandboxed:
        words.append(f"This system has {host.machine.no_sandbox}, so agents are not confined.")
    if skipped:
        words.append(f"See Skipped above for {counted(skipped, 'thing')} that will not apply.")
    return " ".join(words)


def _listed(commands: Iterable[Command]) -> list[str]:
    return [f"/{command.name}: {command.path}" for command in commands]


def _usable(templates: Iterable[Command], host: Host) -> Iterator[Command]:
    taken = {command.name for command in host.extensions.each(lambda api: api.add_command)}
    for template in templates:
        if template.name in taken:
            host.warn(f"Skipped prompt {template.path}: /{template.name} is already a command")
        else:
            yield template


def _other_agents_files(host: Host, report: dict[str, list[str]]) -> Iterator[str]:
    home, loaded = host.options.user_home, "\n".join(chain(*report.values()))
    places = dict.fromkeys(project_folders(host.cwd, home), _IN_PROJECT) | {home: _IN_HOME}
    for folder, cures in places.items():
        for cure, names in cures.items():
            for path in filter(os.path.exists, (folder / name for name in names)):
                if str(path) not in loaded and os.path.realpath(path) not in loaded:
                    yield f"{path}: not read; {cure}"


def _models(host: Host) -> Iterator[str]:
    catalog = host.models
    having = [name for name in catalog.key_providers() if catalog.credentials.has_key(name)]
    try:
        model, _ = choose_model(catalog, host.options, host.settings, host.settings_files, None)
        keyless = model.provider in catalog.key_providers() and model.provider not in having
        yield f"A new session uses {model.ref}" + ", which has no key" * keyless
    except ModelError as error:
        yield str(error)
        if isinstance(error, NoKeyFound):
            return
    yield f"With a key, or needing none: {', '.join(having) or 'none'}"
    yield f"Without a key: {', '.join(n for n in catalog.key_providers() if n not in having)}"


def _instructions(host: Host, folders: list[Path]) -> Iterator[str]:
    for name in ("SYSTEM.md", "APPEND_SYSTEM.md"):
        if prompt_file(name, folders, host.warn):
            yield next(str(folder / name) for folder in folders if (folder / name).is_file())
    if not host.options.context_files:
        return
    found = read_instructions(host.cwd, host.configuration)
    for path, text in found.texts.items():
        yield f"{path} ({len(text):,} characters)"
    for rule in found.path_rules:
        if rule.only_for:
            yield f"{rule.path} (once work reaches {', '.join(rule.only_for.patterns)})"
