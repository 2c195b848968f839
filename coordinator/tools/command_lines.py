"""What can be told about a shell command from its text."""

import glob
import os
import re
import shlex
from collections.abc import Callable
from itertools import dropwhile, islice

_SIMPLE = re.compile(r"""(?:[\w@%+=:,./~^ -]|'[^']*'|"[^"$`\\]*")+""")
_NAME = re.compile(r"[a-z][\w-]*")
_NAMES_A_PROGRAM = ("--exec", "--receive-pack", "--upload-pack")
"""Options with which git runs any program."""
WRAPPERS = frozenset({
    "builtin", "command", "doas", "env", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo",
    "time", "timeout", "watch", "xargs",
})  # fmt: skip
"""Programs that run the command that their arguments name."""
SHELLS = frozenset({"bash", "dash", "eval", "sh", "zsh"})

_TOKEN = re.compile(
    r"""(?P<comment>\#.*)
    |(?P<redirection>\d*(?:&?>>?[|&]?|<<?<?&?)(?!\())
    |(?P<separator>[;&|()`\n])
    |(?P<word>(?:[^\s;&|()`<>'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\[\s\S])*")+)""",
    re.VERBOSE,
)
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]|\\[\s\S])*)"|\\(.)""")
_SUBSTITUTION = re.compile(r"(?:\$\(|`)([^()`]*)")
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?[ \t]*(['"]?)(\w+)\1([^\n]*)\n(?s:.*?)^\t*\2$""", re.M)
_ASSIGNMENT = re.compile(r"\w+=")
_KEYWORDS = ("!", "{", "do", "elif", "else", "if", "then", "until", "while")
_READERS = frozenset({
    ".", "awk", "base64", "cat", "cmp", "cp", "cut", "diff", "egrep", "grep", "head", "hexdump",
    "jq", "less", "more", "nl", "od", "perl", "rg", "rsync", "sed", "sort", "source", "strings",
    "tac", "tail", "tar", "uniq", "xxd", "yq", "zip",
})  # fmt: skip
_CHANGERS = ("mv", "rm", "shred", "tee", "touch", "truncate", "unlink")
_COPIERS = ("cp", "install", "ln", "rsync")
_EDITORS = ("perl", "sed", "yq")
_IN_PLACE = re.compile(r"-[a-zA-Z0]*i|--in-?place")
_DEEPEST = 3
_MOST_WRAPPER_WORDS = 12
_MOST_MATCHES = 1000


def program_and_subcommand(line: str) -> str | None:
    """`git push` for `git push -u origin main`. None unless that says what the whole line runs."""
    line = line.strip().removesuffix(" 2>&1")
    if not _SIMPLE.fullmatch(line):
        return None
    words = shlex.split(line)
    if len(words) < 2 or not all(_NAME.fullmatch(word) for word in words[:2]):
        return None
    if words[0] in WRAPPERS | SHELLS or any(word.startswith(_NAMES_A_PROGRAM) for word in words):
        return None
    return " ".join(words[:2])


def commands_in(line: str) -> list[list[str]]:
    """The words of each simple command in a line, as well as that can be told without running it.

    A command behind a wrapper such as `sudo` is given once for each word at which it may start.
    """
    commands = []
    for words, _ in _simple_commands(line):
        commands += _unwrapped(words)
    return commands


def files_named_in(
    line: str, folder: str, home: str, mapped: Callable[[str], str]
) -> tuple[list[str], list[str]]:
    """The absolute paths that a line plainly reads, and those that it plainly changes.

    It starts in `folder`. `mapped` gives the path at which to look for a file.
    """
    read, changed = [], []

    def locate(word: str) -> list[str]:
        word = re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/|$)", lambda _: home, word)
        word = re.sub(r"^(\$PWD|\$\{PWD\})(?=/|$)", ".", word)
        path = mapped(os.path.join(folder, word))
        is_glob = "*" in word or "?" in word
        return [path, *islice(glob.iglob(path), _MOST_MATCHES)] if is_glob else [path]

    for words, redirections in _simple_commands(line):
        sources = [target for operator, target in redirections if operator == "<"]
        targets = [target for operator, target in redirections if ">" in operator]
        for program, *arguments in _unwrapped(words):
            operands = [word for word in arguments if not word.startswith("-")]
            if program in _READERS:
                sources += operands
            if program in _CHANGERS or (
                program in _EDITORS and any(map(_IN_PLACE.match, arguments))
            ):
                targets += operands
            elif program in _COPIERS:
                targets += operands[-1:]
        # A word that names no file is a pattern or a script, as in `grep .env README.md`.
        read += [path for word in sources for path in locate(word) if os.path.lexists(path)]
        changed += [path for word in targets for path in locate(word)]
        if words[:1] == ["cd"] and len(words) > 1:
            folder = locate(words[-1])[0]
    return read, changed


def _unwrapped(words: list[str]) -> list[list[str]]:
    words = list(dropwhile(lambda word: word in _KEYWORDS or _ASSIGNMENT.match(word), words))
    if not words:
        return []
    starts = range(min(len(words), _MOST_WRAPPER_WORDS) if _base(words[0]) in WRAPPERS else 1)
    commands = [[_base(words[start]), *words[start + 1 :]] for start in starts]
    return [words, *commands] if "/" in words[0] else commands


def _base(word: str) -> str:
    return word.rpartition("/")[2]


def _simple_commands(line: str, depth: int = 0) -> list[tuple[list[str], list[tuple[str, str]]]]:
    """Each one's words, and its redirections as operators with their targets."""
    line = _HERE_DOCUMENT.sub(r"\3", line.replace("\\\n", "").replace("\0", ""))
    commands: list[tuple[list[str], list[tuple[str, str]]]] = [([], [])]
    inner: list[str] = []
    redirection = ""
    for token in _TOKEN.finditer(line):
        words, redirections = commands[-1]
        if token.lastgroup == "separator":
            commands.append(([], []))
        elif token.lastgroup == "redirection":
            redirection = token[0].lstrip("0123456789")
        elif token.lastgroup == "word":
            word = _QUOTED.sub(lambda part: part[1] or part[2] or part[3] or "", token[0])
            if redirection:
                redirections.append((redirection, word))
            else:
                words.append(word)
            redirection = ""
            for quoted in _QUOTED.finditer(token[0]):
                inner += _SUBSTITUTION.findall(quoted[2] or "")
    for words, _ in commands:
        for program, *arguments in _unwrapped(words):
            if program in SHELLS:
                inner.append(" ".join(word for word in arguments if not word.startswith("-")))
    for script in inner if depth < _DEEPEST else ():
        commands += _simple_commands(script, depth + 1)
    return commands
