"""What the user has agreed to. Each question is asked once."""

from typing import Literal, NamedTuple

import anyio

from coordinator import Host


class Consent(NamedTuple):
    """One thing that the user can agree to."""

    kind: Literal["unsandboxed", "model"]
    subject: str = ""
    """For a model, its `provider/id`."""

    @property
    def key(self) -> str:
        """Its name in `Host.consents`, which goes with a session that is detached."""
        return f"subagents.{self.kind}:{self.subject}"


UNSANDBOXED = Consent("unsandboxed")


class Consents:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._asking = anyio.Lock()
        self._refused: set[tuple[Consent, object]] = set()

    async def ask(self, consent: Consent, title: str, text: str, occasion: object = None) -> None:
        """Ask the user. A yes holds from then on, and a no holds for this occasion."""
        if self.granted(consent):
            return
        async with self._asking:
            # Another caller may have asked the same while this one waited.
            if self.granted(consent) or (consent, occasion) in self._refused:
                return
            if await self._host.ui.confirm(title, text):
                self.grant(consent)
            else:
                self._refused.add((consent, occasion))

    def grant(self, consent: Consent) -> None:
        self._host.consents.add(consent.key)

    def granted(self, consent: Consent) -> bool:
        return consent.key in self._host.consents
