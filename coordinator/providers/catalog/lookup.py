"""Finds models by the names that people and models type."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from coordinator.errors import ModelError, UnknownModel
from coordinator.providers.catalog.builtin import VENDORS, maker_of, undated
from coordinator.providers.catalog.credentials import Credentials
from coordinator.providers.catalog.definition import define_model, vendor_of
from coordinator.providers.catalog.reported import OpenRouterList
from coordinator.providers.model import FREE, SCRIPTED, Model, Price
from coordinator.transcript.messages import THINKING_LEVELS, Json, ThinkingLevel

if TYPE_CHECKING:
    from coordinator.providers.catalog.config import ModelEntry, ModelsFile
    from coordinator.providers.scripted import Script

Choice = tuple[Model, ThinkingLevel | None]
_SEE_LIST = "see --list-models, or add it to models.json"


class Catalog:
    def __init__(
        self,
        config: "ModelsFile | None",
        env: Mapping[str, str],
        saved_keys: Mapping[str, str],
        cache: Path | None = None,
    ) -> None:
        self._configs = config.providers if config else {}
        self.env = env
        self.reported: dict[tuple[str, str], Json] = {}
        """What a server has said of a model, by provider and ID."""
        self._cache = cache
        self._lists: dict[str, OpenRouterList] = {}
        self._vendors = {
            name: vendor for name in VENDORS if (vendor := vendor_of(name, self._configs.get(name)))
        }
        self.credentials = Credentials(self._configs, env, saved_keys)
        self.scripts: dict[str, Script] = {}
        self._models: dict[tuple[str, str], Model] = {}
        self._listed: dict[str, dict[str, ModelEntry | None]] = {
            name: dict.fromkeys(vendor.models.split()) for name, vendor in self._vendors.items()
        }
        for name, provider in self._configs.items():
            entries = {entry.id: entry for entry in provider.models if entry.type == "chat"}
            self._listed.setdefault(name, {}).update(entries)

    def get(self, provider: str, id: str) -> Model:
        if model := self._models.get((provider, id)):
            return model
        if not self._serves(provider, id):
            raise self._unknown(id, provider)
        model = self._models[provider, id] = self._define(provider, id)
        return model

    def redefine(self, provider: str) -> None:
        """Bring the provider's models up to what its server has reported."""
        for model in self._models.values():
            if model.provider == provider:
                model.adopt(self._define(provider, model.id))

    def openrouter_list(self, url: str) -> OpenRouterList:
        if url not in self._lists:
            self._lists[url] = OpenRouterList(self._cache, url)
        return self._lists[url]

    def is_guessed(self, model: Model) -> bool:
        """Whether its provider has a list of models, and that lacks this one."""
        vendor = self._vendors.get(model.provider)
        return bool(vendor and not vendor.any_id and not self._lists_id(model.provider, model.id))

    def resolve(
        self, pattern: str, *, provider: str | None = None, prefer: str | None = None
    ) -> Choice:
        """The model and thinking level that `[provider/]id[:thinking]` names."""
        name, level = self._split_level(pattern.strip())
        if provider is not None:
            provider = self._provider(provider) or provider
            return self._find(name.removeprefix(f"{provider}/"), provider), level
        head, slash, rest = name.partition("/")
        if slash and (named := self._provider(head)):
            # A local server may list "openai/gpt-oss-20b", which OpenAI itself does not serve.
            elsewhere = [
                p for p in self._configs if name in self._listed[p] and p not in self._vendors
            ]
            if self._lists_id(named, rest) or not elsewhere:
                return self._find(rest, named), level
        return self._find_anywhere(name, prefer), level

    def default(self, provider: str | None = None) -> Model | None:
        """The first model of `provider`, or of the first provider that has credentials."""
        if provider is None:
            return next(iter(self.available()), None)
        return next(iter(self._usable(self._provider(provider) or provider)), None)

    def available(self) -> list[Model]:
        return [m for name in self._listed if self._has_key(name) for m in self._usable(name)]

    def match(self, patterns: Sequence[str]) -> list[Choice]:
        """The models that names and globs select, in order and each once."""
        chosen: dict[str, Choice] = {}
        for pattern in filter(None, map(str.strip, patterns)):
            if not re.search(r"[*?\[]", pattern):
                choice = self.resolve(pattern)
                chosen.setdefault(choice[0].ref, choice)
                continue
            glob, level = self._split_level(pattern.lower())
            for model in self.available():
                if fnmatchcase(model.ref.lower(), glob) or fnmatchcase(model.id.lower(), glob):
                    chosen.setdefault(model.ref, (model, level))
        return list(chosen.values())

    def require_key(self, model: Model) -> None:
        if model.api != SCRIPTED:
            self.credentials.require(model.provider)

    def key_providers(self) -> list[str]:
        keyless = {SCRIPTED, "ollama", *(n for n, vendor in self._vendors.items() if vendor.cloud)}
        return [name for name in self._listed if name not in keyless]

    def set_key(self, provider: str, key: str | None) -> None:
        self.credentials.set_key(provider, key)

    def secrets(self) -> set[str]:
        """Every key and secret header value known so far. The set is live: do not change it."""
        return self.credentials.secrets

    def secret_variables(self) -> set[str]:
        return self.credentials.variables

    def add_scripted(
        self,
        script: "Script",
        *,
        id: str = "model",
        price: Price | None = FREE,
        context_window: int = 200_000,
        max_tokens: int = 16_384,
    ) -> Model:
        self.scripts[id] = script
        self._listed.setdefault(SCRIPTED, {})[id] = None
        model = self._models[SCRIPTED, id] = Model(
            provider=SCRIPTED,
            id=id,
            name=f"{id} (scripted)",
            api=SCRIPTED,
            base_url="",
            context_window=context_window,
            max_tokens=max_tokens,
            images=True,
            thinking_levels=THINKING_LEVELS,
            find_price=lambda: price,
        )
        return model

    def _provider(self, name: str) -> str | None:
        if name in self._listed:
            return name
        wanted = "google" if name.lower() == "gemini" else name.lower()
        return next((known for known in self._listed if known.lower() == wanted), None)

    def _has_key(self, provider: str) -> bool:
        return provider == SCRIPTED or self.credentials.has_key(provider)

    def _define(self, provider: str, id: str) -> Model:
        config, entry = self._configs.get(provider), self._listed[provider].get(id)
        define = partial(define_model, provider, id, config, entry, self.env, self._cache)
        model = define(self.reported.get((provider, id), {}))
        if provider == "openrouter":
            return define(self.openrouter_list(model.base_url).facts(id))
        return model

    def _lists_id(self, provider: str, id: str) -> bool:
        listed, vendor = self._listed.get(provider, {}), self._vendors.get(provider)
        return id in listed or bool(id and vendor and (vendor.any_id or undated(id) in listed))

    def _serves(self, provider: str, id: str) -> bool:
        """Vendors add models faster than our list does, but a bare word is likelier a slip."""
        plausible = provider in self._vendors and re.fullmatch(r"\S*[\d-]\S*", id)
        return bool(plausible) or self._lists_id(provider, id)

    def _usable(self, provider: str) -> list[Model]:
        models = []
        for id in self._listed.get(provider, ()):
            with suppress(ModelError):  # the cause is told to whoever asks for this model by name
                models.append(self.get(provider, id))
        return models

    def _split_level(self, pattern: str) -> tuple[str, ThinkingLevel | None]:
        name, _, suffix = pattern.rpartition(":")
        ids = (pattern, pattern.partition("/")[2])
        if name and not any(id in listed for listed in self._listed.values() for id in ids):
            for level in THINKING_LEVELS:
                if suffix == level:
                    return name, level
        return pattern, None

    def _find(self, name: str, provider: str) -> Model:
        if not self._lists_id(provider, name) and (near := self._newest(name, provider)):
            return self.get(provider, near)
        return self.get(provider, name)

    def _find_anywhere(self, name: str, prefer: str | None) -> Model:
        exact = {
            provider: name
            for provider, listed in self._listed.items()
            if name in listed or (undated(name) in listed and provider in self._vendors)
        }
        found = exact or {p: id for p in self._listed if (id := self._newest(name, p))}
        if not found and (maker := maker_of(name)):
            found = {maker: name}
        if not found:
            raise self._unknown(name, None)
        keyed = [provider for provider in found if self._has_key(provider)]
        if prefer is not None and prefer in keyed:
            return self.get(prefer, found[prefer])
        if len(keyed) > 1 and (exact or keyed[0] not in self._vendors):
            refs = ", ".join(f"{provider}/{found[provider]}" for provider in keyed)
            raise ModelError(f'Model "{name}" is ambiguous: use one of {refs}')
        provider = next(iter(keyed or found))
        return self.get(provider, found[provider])

    def _newest(self, words: str, provider: str) -> str | None:
        """The newest model whose ID holds `words` whole, or that has them as its name."""
        whole = re.compile(rf"(?<![a-z0-9.]){re.escape(words)}(?![a-z0-9.])", re.IGNORECASE)
        ids = [
            id
            for id, entry in self._listed.get(provider, {}).items()
            if whole.search(id) or (entry and (entry.name or "").lower() == words.lower())
        ]
        if not words or not ids:
            return None
        # Built-in lists put the default first, so "gpt" is not the dearest model of its line.
        return ids[0] if provider in self._vendors else max(ids, key=_version)

    def _unknown(self, name: str, provider: str | None) -> ModelError:
        if provider is not None and provider not in self._listed:
            known = ", ".join(self._listed)
            return ModelError(
                f'Unknown provider "{provider}": use one of {known}, or add it to models.json'
            )
        refs = {
            id: f"{owner}/{id}"
            for owner, listed in reversed(self._listed.items())
            for id in listed
            if provider in (None, owner)
        }
        close = get_close_matches(name[:200], refs, n=1, cutoff=0.75)
        guess = f"did you mean {refs[close[0]]}? Otherwise " if close else ""
        shown = f"{provider}/{name}" if provider else name
        return UnknownModel(f'Unknown model "{shown}"', guess + _SEE_LIST)


def _version(model_id: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", undated(model_id))]
