"""Signing in to remote servers. The SDK runs the flow, and stores and refreshes the tokens.

Only `/mcp login` starts a sign-in, so that no server can open a browser or hold up a batch.
"""

from collections.abc import Awaitable, Callable
from pathlib import Path
from urllib.parse import urlsplit

from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    StoredTokens,
    StoreKey,
    UserAuth,
    authorize_in_browser,
)

from coordinator.errors import CoordinatorError, UsageError
from coordinator.redaction import Secrets
from coordinator.tools.mcp.config import ConnectionSpec


class SignIn:
    """The user's sign-in to one server. Its tokens are stored under the server's address."""

    def __init__(self, name: str, launch: ConnectionSpec, home: Path, secrets: Secrets) -> None:
        self._name = name
        self._launch = launch
        self._folder = home / "mcp-auth"
        self._app = OAuthApp("subagent-coordinator", store=_Store(self._folder, secrets))
        self._challenge: Challenge | None = None

    @property
    def possible(self) -> bool:
        """Whether the server is remote, and its entry has no login of its own."""
        launch = self._launch
        has_header = any(name.lower() == "authorization" for name in launch.headers)
        return bool(launch.url) and not has_header and "@" not in urlsplit(launch.url).netloc

    async def auth(self) -> UserAuth | None:
        """What adds the token to each request, if the user has signed in."""
        if self.possible and self._folder.is_dir() and await self._user().get_tokens():
            return self._user()
        return None

    def cure(self) -> str:
        """What to do when the server refuses access."""
        if self.possible:
            return f"sign in with /mcp login {self._name}, or put a token in its headers"
        return "check the token in its headers"

    def refused(self, error: AuthorizationRequiredError) -> str:
        """Describe the error, and keep the scopes that the next sign-in must ask for."""
        self._challenge = error.challenge
        return f"{error}; {self.cure()}"

    async def log_in(self, open_url: Callable[[str], Awaitable[None]]) -> None:
        try:
            await authorize_in_browser(self._user(), self._challenge, open_url=open_url)
        except PreRegistrationRequiredError as error:
            raise CoordinatorError(
                f"MCP server {self._name} takes only clients that were registered beforehand; "
                "put a token in its headers"
            ) from error
        except OAuthError as error:
            raise CoordinatorError(f"Cannot sign in to MCP server {self._name}: {error}") from error

    async def log_out(self) -> None:
        try:
            await self._user().delete_tokens()
        except OAuthError as error:
            raise CoordinatorError(f"Cannot sign out of {self._name}: {error}") from error

    def _user(self) -> UserAuth:
        if not self.possible:
            raise UsageError(
                f"MCP server {self._name} has no sign-in. Only a server with a url and no "
                "Authorization header has one"
            )
        return self._app.auth(self._launch.url, user_id="local")


class _Store(FileOAuthStore):
    """The SDK's private file, which also has each token that passes through it redacted."""

    def __init__(self, folder: Path, secrets: Secrets) -> None:
        super().__init__(folder, encryption_key=None)
        self._secrets = secrets

    async def get(self, key: StoreKey) -> str | None:
        value = await super().get(key)
        self._keep_private(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        self._keep_private(key, value)
        return await super().compare_and_set(key, expected, value, ttl)

    def _keep_private(self, key: StoreKey, value: str | None) -> None:
        if key.kind != "tokens" or not value:
            return
        tokens = StoredTokens.model_validate_json(value).tokens
        if tokens:
            self._secrets.add_variables(
                {"ACCESS_TOKEN": tokens.access_token, "REFRESH_TOKEN": tokens.refresh_token or ""}
            )
