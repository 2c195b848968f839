"""The providers that need no configuration, and what is known of their model families.

Facts are written as models.json would hold them, so that a user's file is one more layer on top.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from coordinator.providers.model import CHAT, MESSAGES, RESPONSES
from coordinator.transcript.messages import THINKING_LEVELS, Json


@dataclass(frozen=True, slots=True)
class Vendor:
    api: str
    url: str
    key_variable: str | None
    models: str = ""
    """IDs, the default first and then newest first within each family."""
    url_variable: str = ""
    any_id: bool = False
    compat: Json = field(default_factory=dict)


VENDORS = {
    "anthropic": Vendor(
        MESSAGES,
        "https://api.anthropic.com",
        "ANTHROPIC_API_KEY",
        """claude-sonnet-5-6 claude-opus-5-6 claude-fable-5-2 claude-haiku-5-5 claude-sonnet-5-5
        claude-opus-5-5 claude-fable-5-1 claude-sonnet-5 claude-opus-5 claude-fable-5
        claude-opus-4-8 claude-opus-4-7 claude-opus-4-6 claude-sonnet-4-6 claude-opus-4-5
        claude-haiku-4-5""",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "openai": Vendor(
        RESPONSES,
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        """gpt-6.2-sol gpt-6.3-astra gpt-6.2-astra gpt-6.1-sol gpt-6.1-terra gpt-6-astra gpt-6-sol
        gpt-6-luna gpt-5.6-sol gpt-5.6-terra gpt-5.6-luna gpt-5.5 gpt-5.4 gpt-5.4-mini
        gpt-5.4-nano gpt-5.3-codex gpt-5.2 gpt-5.1 gpt-4.1 gpt-4.1-mini gpt-4o gpt-4o-mini""",
        url_variable="OPENAI_BASE_URL",
    ),
    "google": Vendor(
        CHAT,
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        """gemini-4-argon gemini-4-neon gemini-4-carbon gemini-4-hydrogen gemini-3.8-flash
        gemini-3.7-flash gemini-3.5-flash gemini-3.5-flash-lite gemini-3.1-pro-preview
        gemini-2.5-pro gemini-2.5-flash""",
        compat={"requiresThoughtSignature": True},
    ),
    "openrouter": Vendor(
        CHAT,
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        "anthropic/claude-sonnet-5.6 anthropic/claude-opus-5.6 openai/gpt-6.2-sol",
        any_id=True,
        compat={"thinkingFormat": "openrouter"},
    ),
    "ollama": Vendor(CHAT, "http://127.0.0.1:11434/v1", None, any_id=True),
}


def _family(window: int, output: int, levels: str = "", **compat: object) -> Json:
    offered = levels.split()
    return {
        "contextWindow": window,
        "maxTokens": output,
        "input": ["text", "image"],
        "reasoning": bool(offered),
        "thinkingLevelMap": {
            level: (level.replace("off", "none") if level in offered else None)
            for level in THINKING_LEVELS
        },
        "promptCache": {"short": 300},
        "compat": compat,
    }


_USUAL = "low medium high"
_ALL = f"{_USUAL} xhigh max"
_ADAPTIVE = {"forceAdaptiveThinking": True, "cacheControlFormat": "anthropic"}
_BREAKPOINTS = {"supportsExplicitPromptCacheMode": True}
# The first pattern that matches wins. GPT windows stop where the price per token rises.
_FAMILIES = (
    (
        r"claude-\w+-4[-.]5",
        _family(200_000, 64_000, f"off minimal {_USUAL}", cacheControlFormat="anthropic"),
    ),
    (r"claude-\w+-4[-.]6", _family(1_000_000, 128_000, f"off {_USUAL} max", **_ADAPTIVE)),
    (
        r"claude-(haiku-5|opus-4[-.][78]|(opus|sonnet)-5$)",
        _family(1_000_000, 128_000, f"off {_ALL}", **_ADAPTIVE),
    ),
    (r"claude-[a-z]+-[5-9]", _family(1_000_000, 128_000, _ALL, **_ADAPTIVE)),
    (r"gpt-4o", _family(128_000, 16_384)),
    (r"gpt-4\.1", _family(1_047_576, 32_768)),
    (r"gpt-5\.1", _family(272_000, 128_000, f"off {_USUAL}")),
    (r"gpt-5\.[2-5]", _family(272_000, 128_000, f"off {_USUAL} xhigh")),
    (r"gpt-6(\.\d+)?-astra|gpt-6\.\d+-sol", _family(272_000, 128_000, _ALL, **_BREAKPOINTS)),
    (r"gpt-(5\.6|6)", _family(272_000, 128_000, f"off {_ALL}", **_BREAKPOINTS)),
    (r"gemini-4-(argon|carbon)", _family(1_048_576, 32_768, _USUAL)),
    (r"gemini-(2\.5|[3-9])", _family(1_048_576, 65_536, _USUAL)),
)


def undated(model_id: str) -> str:
    """The ID without the date that names a snapshot."""
    return re.sub(r"-\d{4}-?\d\d-?\d\d$", "", model_id)


def known_facts(provider: str, model_id: str, env: Mapping[str, str]) -> Json:
    if provider == "ollama":
        length = env.get("OLLAMA_CONTEXT_LENGTH", "")
        window = (length.isdecimal() and int(length)) or 32_768
        return {"contextWindow": window, "maxTokens": min(window // 4 + 1, 16_384)}
    name = undated(model_id.rpartition("/")[2].partition(":")[0])
    return next((facts for pattern, facts in _FAMILIES if re.match(pattern, name)), {})


def vendor_url(provider: str, env: Mapping[str, str]) -> str:
    vendor = VENDORS[provider]
    if provider == "ollama" and (host := env.get("OLLAMA_HOST", "").strip()):
        return _ollama_url(host)
    return env.get(vendor.url_variable, "").strip() or vendor.url


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is also the server's listening address, so it may lack a scheme, host or port."""
    if "://" not in host:
        address, slash, path = host.partition("/")
        port = "" if re.search(r":\d+$", address) else ":11434"
        host = f"http://{address}{port}{slash}{path}"
    host = re.sub(r"//(0\.0\.0\.0)?(?=:)", "//127.0.0.1", host)
    return host.rstrip("/").removesuffix("/v1") + "/v1"


def vendor_headers(provider: str, env: Mapping[str, str]) -> dict[str, str]:
    """Headers that the vendor's own SDK takes from the environment."""
    if provider not in ("anthropic", "openai"):
        return {}
    lines = env.get(f"{provider.upper()}_CUSTOM_HEADERS", "").splitlines()
    if provider == "openai":
        lines.append(f"OpenAI-Organization:{env.get('OPENAI_ORG_ID', '')}")
        lines.append(f"OpenAI-Project:{env.get('OPENAI_PROJECT_ID', '')}")
    pairs = (line.partition(":") for line in lines)
    return {name.strip(): value.strip() for name, _, value in pairs if value.strip()}


def host_of(url: str) -> str:
    """The host name, or "" if this is no HTTP address."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return (parts.hostname or "") if parts.scheme in ("http", "https") else ""
