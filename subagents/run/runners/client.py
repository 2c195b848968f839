"""Our side of the Agent Client Protocol, for one process of a runner.

It uses the SDK's plain connection, since the typed one drops the token counts that agents send.
"""

import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from acp import PROTOCOL_VERSION, RequestError, schema
from acp.connection import Connection
from pydantic import BaseModel, ValidationError

from coordinator import CoordinatorError, Json
from coordinator.transcript.codec import dumps
from subagents.run.runners.calls import dig
from subagents.run.runners.process import Pipes

_START_SECONDS = 120
_SIGN_IN = RequestError.auth_required().code

logging.getLogger("acp").addHandler(logging.NullHandler())  # or it would write across the app


class RunnerRefused(CoordinatorError):
    """The runner is there, and has answered with an error."""


class SignInNeeded(RunnerRefused):
    pass


class Client:
    def __init__(
        self,
        pipes: Pipes,
        on_update: Callable[[Json], None],
        permit: Callable[[Json, bool], Awaitable[bool]],
    ) -> None:
        """`permit` gets a call, and whether that can be allowed just this once."""
        self.session = ""
        self._pipes = pipes
        self._on_update = on_update
        self._permit = permit
        self._connection = Connection(self._handle, pipes)

    async def close(self) -> None:
        await self._connection.close()

    async def open_session(self, cwd: str, earlier: str | None) -> bool:
        """Load the `earlier` session, or else start a new one. Returns whether it was loaded.

        We offer no files or terminals: the runner has its own.
        """
        place = {"cwd": cwd, "mcpServers": []}
        with anyio.move_on_after(_START_SECONDS):
            hello = await self._request(
                "initialize", {"protocolVersion": PROTOCOL_VERSION, "clientCapabilities": {}}
            )
            if (version := dig(hello, "protocolVersion")) != PROTOCOL_VERSION:
                raise RunnerRefused(
                    f"it speaks version {version} of ACP, and not {PROTOCOL_VERSION}"
                )
            if earlier and dig(hello, "agentCapabilities", "loadSession"):
                with suppress(RunnerRefused):
                    await self._request("session/load", place | {"sessionId": earlier})
                    self.session = earlier
                    return True
            if not isinstance(
                new := dig(await self._request("session/new", place), "sessionId"), str
            ):
                raise RunnerRefused("it gave its session no ID")
            self.session = new
            return False
        raise CoordinatorError(f"it did not answer in ACP within {_START_SECONDS} s")

    async def prompt(self, text: str) -> object:
        content = [{"type": "text", "text": text}]
        return await self._request("session/prompt", {"sessionId": self.session, "prompt": content})

    async def cancel(self) -> None:
        with suppress(ConnectionError):
            await self._connection.send_notification("session/cancel", {"sessionId": self.session})

    async def _request(self, method: str, params: Json) -> object:
        try:
            return await self._connection.send_request(method, params)
        except ConnectionError:
            raise CoordinatorError(self._pipes.ending or "its connection broke") from None
        except RequestError as error:
            data = f" {dumps(error.data).decode()}" if error.data else ""
            if error.code == _SIGN_IN:
                raise SignInNeeded(f"{error}{data}. Sign in with its own command") from None
            raise RunnerRefused(f"{error}{data}") from None

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if method == "session/update":
            # What a load replays comes before `session` is set, and is in our transcript already.
            with suppress(ValidationError):  # such as a kind of update that is newer than the SDK
                if (
                    note := schema.SessionNotification.model_validate(params)
                ).session_id == self.session:
                    self._on_update(_plain(note.update))
        elif method == "session/request_permission":
            return await self._answer(schema.RequestPermissionRequest.model_validate(params))
        elif not is_notification:
            raise RequestError.method_not_found(method)
        return None

    async def _answer(self, request: schema.RequestPermissionRequest) -> Json:
        """Never "always": the runner would save that, and use it outside our sandbox too."""
        options = {option.kind: option.option_id for option in reversed(request.options)}
        allowed = await self._permit(_plain(request.tool_call), "allow_once" in options)
        if (chosen := options.get("allow_once" if allowed else "reject_once")) is None:
            return {"outcome": {"outcome": "cancelled"}}
        return {"outcome": {"outcome": "selected", "optionId": chosen}}


def _plain(model: BaseModel) -> Json:
    return model.model_dump(by_alias=True, exclude_none=True, warnings=False)
