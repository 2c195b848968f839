"""Puts an item into a shell command as one word, which the shell never runs as code.

A value with any special character is passed in a variable, whose content a shell does not parse. So
an item cannot become a command, even if this module misreads the command's quotes.
"""

import re
import shlex

from coordinator import UsageError
from subagents.items.templates import Item, fill, unescape

_TEXT = re.compile(r"\$\{[^{}\n'\"]*\}|\{\{[^{}\n'\"]*\}\}|\\\{[^{}\n'\"]{1,200}\}")
"""Braces that are no placeholder, in or out of quotes: `${word}`, `{{word}}` and `\\{word}`."""
_TOKEN = re.compile(r"\{[^{}\n]{1,200}\}|\$\(\(?|\$\{|\$'|<<<?|.", re.DOTALL)
_PLAIN = re.compile(r"[\w./+-]+", re.ASCII)
_KEYWORD = re.compile(
    "if|then|elif|else|fi|case|esac|for|select|while|until|do|done|in|function|time|coproc"
)
_EXTENDED_BEFORE = re.compile(r"(\$\w*|~|&)\Z")
_OPENERS = {"$(": ")", "$((": "))", "${": "}", "`": "`", '"': '"'}
_UNQUOTED_OPENERS = _OPENERS | {"(": ")", "'": "'", "$'": "$'"}
_REFERENCES = {'"': "${%s}", "'": "'\"${%s}\"'", "$'": "'\"${%s}\"$'"}


def command_for(template: str, item: Item | None) -> str:
    if item is None:
        return unescape(template)
    filled, variables = "", dict[str, str]()
    closers: list[str] = []
    """What ends each open quote or bracket."""
    at, after_heredoc = 0, False
    while found := _TOKEN.match(template, at):
        token, inside = found[0], closers[-1] if closers else ""
        quoted = inside in _REFERENCES
        text = _TEXT.match(template, at)
        if text:
            filled, at = filled + fill(text[0], item), text.end()
            continue
        if len(token) > 2 and token[0] == "{":
            if (value := _value_of(token, item)) is not None:
                if after_heredoc or "))" in closers:
                    raise UsageError(
                        f"In a check, {token} cannot be quoted safely in a here-document or in "
                        "$((...)). Set a shell variable to it first, and use that variable"
                    )
                if not _reads_as_text(filled, value, template[found.end() :]):
                    name = variables.setdefault(value, f"_item{len(variables) or ''}")
                    value = _REFERENCES.get(inside, '"${%s}"') % name
                filled, at = filled + value, found.end()
                continue
            token = "{"
        if inside in ("'", "$'"):
            token = template[at : at + (2 if token == "\\" and inside == "$'" else 1)]
            if token == "'":
                closers.pop()
        elif token == "\\":
            token = template[at : at + 2]
        elif token == "#" and not quoted and inside != "}" and filled[-1:] in " \t\n;&|(":
            token = template[at:].partition("\n")[0]
        elif inside and template.startswith(inside, at):
            token = closers.pop()
        elif closer := (_OPENERS if quoted else _UNQUOTED_OPENERS).get(token):
            closers.append(closer)
        elif token == "<<" and not quoted and inside != "))":
            after_heredoc = True
        filled, at = filled + token, at + len(token)
    settings = (f"{name}={shlex.quote(value)}; " for value, name in variables.items())
    return "".join(settings) + filled


def _reads_as_text(before: str, value: str, after: str) -> bool:
    """Whether the value is safe to write directly into the command.

    It is not safe if the shell could read it as a keyword, as the end of a variable's name, or as
    the number of a file descriptor.
    """
    special = _KEYWORD.fullmatch(value) or _EXTENDED_BEFORE.search(before)
    return bool(_PLAIN.fullmatch(value)) and not special and not after.startswith(("<", ">", "="))


def _value_of(braces: str, item: Item) -> str | None:
    """The item's value for a placeholder, or None if the braces name no field."""
    return None if fill(braces, item, lambda _: "") else fill(braces, item)
