"""Finds secrets that nobody has told us of, by the shapes that their issuers give them.

Each shape has a fixed prefix, and its pattern is compiled only once a text holds that prefix. All
lengths are bounded, so the time is linear in the text. No shape matches a bare hash or ID.
"""

import re
from collections.abc import Iterator
from functools import cache

from coordinator.redaction.matches import Match
from coordinator.redaction.recognising import looks_made_up, random_characters
from coordinator.redaction.sieve import Sieve

PRIVATE_KEY = "-----BEGIN"
MOST_KEY_LINES = 120
LONGEST_TOKEN = 4096

_TOKENS = {
    "sk-": r"[\w-]{32,400}",  # Anthropic, OpenAI, OpenRouter, DeepSeek
    "AIza": r"[\w-]{35}",  # Google
    "GOCSPX-": r"[\w-]{28}",
    "ya29.": r"[\w.-]{40,2000}",
    "gsk_": r"[A-Za-z\d]{52}",  # Groq
    "xai-": r"[A-Za-z\d]{80}",
    "pplx-": r"[A-Za-z\d]{48}",  # Perplexity
    "hf_": r"[A-Za-z]{34}",  # Hugging Face
    "AKIA": r"[A-Z2-7]{16}",  # AWS
    "ASIA": r"[A-Z2-7]{16}",
    "ABSK": r"[A-Za-z\d+/]{109,269}={0,2}",  # Amazon Bedrock
    "bedrock-api-key-": r"[A-Za-z\d+/]{28,4000}={0,2}",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"[A-Za-z\d]{36,255}"),  # GitHub
    "github_pat_": r"\w{82}",
    **dict.fromkeys(("glpat-", "gldt-", "glptt-"), r"[\w-]{20,300}(?:\.\w{2}\.\w{9})?"),  # GitLab
    "ATATT3": r"[\w=-]{186}",  # Atlassian
    "npm_": r"[A-Za-z\d]{36}",
    "pypi-AgE": r"[\w-]{50,1000}",
    "rubygems_": r"[a-f\d]{48}",
    "dckr_pat_": r"[\w-]{27,64}",  # Docker Hub
    "xox": r"[abeoprs]-\d[A-Za-z\d-]{20,250}",  # Slack
    "xapp-": r"\d-[A-Za-z\d-]{20,250}",
    "hooks.slack.com/services/": r"[A-Za-z\d/]{43,56}",
    **dict.fromkeys(("sk_live_", "rk_live_", "sk_test_"), r"[A-Za-z\d]{24,250}"),  # Stripe
    "whsec_": r"[A-Za-z\d]{32,64}",
    "SG.": r"[\w-]{22}\.[\w-]{43}",  # SendGrid
    **dict.fromkeys(("shpat_", "shpss_"), r"[a-f\d]{32}"),  # Shopify
    "sntryu_": r"[a-f\d]{64}",  # Sentry
    "ops_eyJ": r"[A-Za-z\d+/]{250,2000}={0,3}",  # 1Password
    "dop_v1_": r"[a-f\d]{64}",  # DigitalOcean
    "hvs.": r"[\w-]{24,300}",  # Vault
    "AGE-SECRET-KEY-1": r"[A-Z\d]{58}",
    "eyJ": r"[\w-]{10,200}+\.eyJ[\w-]{10,3000}+\.[\w-]{20,700}",  # a signed JSON Web Token
}
"""What follows each prefix. It must start with `_AFTER_ANY_PREFIX`."""
_AFTER_ANY_PREFIX = "[!-~]{16}"
_WORD_START = r"(?<![\w-])|(?<=\\[nt])|(?<=\dm)|(?<=\[K)|(?<=:-)"
"""Also after a written `\\n`, a terminal's colour code, or the `:-` of a shell's default."""
_PASSWORD_IN_ADDRESS = r"(?a)://[\w.%-]{0,100}+:([\w.~%+=-]{12,300}+)@"
_KEY_HEADER = r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
_FULL_LINE = r"(?![a-f\d]{40})[A-Za-z\d+/]{40,}+=*+"  # a hash is no line of a key
_LAST_LINE = r"[A-Za-z\d+/=]{4,39}+(?=(?:\\[rn]|\s){0,20}-----END)"
_LONGEST_GAP = 200
"""Between two lines of a private key: indentation, quotes, a header, or grep's file name."""
_LEAST_RANDOM = 12

_OTHER_PREFIXES = ("://", PRIVATE_KEY)
PREFIXES = (*_TOKENS, *_OTHER_PREFIXES)
_UNFINISHED_PREFIXES = {prefix[:end] for prefix in PREFIXES for end in range(1, len(prefix))}


def find_shapes(text: str) -> Iterator[Match]:
    prefixes = PREFIXES if _token_sieve().may_match(text) else _OTHER_PREFIXES
    for prefix in prefixes:
        if prefix in text:
            yield from find_shape(prefix, text)


@cache
def _token_sieve() -> Sieve:
    return Sieve(list(_TOKENS), _AFTER_ANY_PREFIX)


def find_shape(prefix: str, text: str) -> Iterator[Match]:
    if prefix == PRIVATE_KEY:
        for header in re.finditer(_KEY_HEADER, text):
            yield from _key_lines(text, header.end())
        return
    for start, end in _candidates(prefix, text):
        secret = text[start:end]
        if sum(random_characters(secret)) >= _LEAST_RANDOM and not looks_made_up(secret):
            yield Match(start, end, secret, prefix)


def unfinished_from(text: str) -> int:
    """Where a shape may have begun that more text would complete, or else the text's length."""
    header = text.rfind(PRIVATE_KEY)
    if header >= 0 and not _is_key_finished(text, header):
        return header
    if not text or text[-1].isspace():
        return len(text)
    word = text[-LONGEST_TOKEN:].rsplit(None, 1)[-1]
    for start in re.finditer(r"(?a)://|-|(?<![A-Za-z\d])[A-Za-z]", word):
        rest = word[start.start() :]
        if rest.startswith(PREFIXES) or rest in _UNFINISHED_PREFIXES:
            return len(text) - len(rest)
    return len(text)


def _candidates(prefix: str, text: str) -> Iterator[tuple[int, int]]:
    if prefix == "://":
        yield from (found.span(1) for found in re.finditer(_PASSWORD_IN_ADDRESS, text))
        return
    # With the prefix first, the engine can skip from one prefix to the next.
    for found in re.finditer(rf"(?a){re.escape(prefix)}{_TOKENS[prefix]}(?![A-Za-z\d])", text):
        if re.compile(_WORD_START).match(text, found.start()):
            yield found.span()


def _key_lines(text: str, position: int) -> Iterator[Match]:
    """The lines of base64 that follow a private key's header. Each is a match of its own."""
    # The `n` of a `\n` is no part of the line after it.
    gap = rf"(?>\\.|(?!-----)[\s\S]){{0,{_LONGEST_GAP}}}?"
    next_line = re.compile(rf"(?a){gap}({_FULL_LINE}|{_LAST_LINE})")
    for _ in range(MOST_KEY_LINES):
        line = next_line.match(text, position)
        if line is None:
            return
        position = line.end()
        yield Match(line.start(1), position, line[1], PRIVATE_KEY)


def _is_key_finished(text: str, start: int) -> bool:
    if text.find("-----END", start) >= 0:
        return True
    header = re.compile(_KEY_HEADER).match(text, start)
    if header is None:  # that of a certificate, unless more is to come
        return "\n" in text[start:] or len(text) > start + _LONGEST_GAP
    end = max((line.end for line in _key_lines(text, header.end())), default=header.end())
    return len(text) > end + 2 * _LONGEST_GAP
