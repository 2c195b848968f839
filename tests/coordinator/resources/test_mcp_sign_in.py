"""Signing in to a remote MCP server, and its structured results."""

import base64
import hashlib
import re
import secrets

import aiohttp
import anyio
import pytest
from aiohttp import web
from yarl import URL

from coordinator import UsageError, text_of
from coordinator.redaction import Secrets
from coordinator.tools.mcp import convert
from tests.support.resources import Watched, notices


class Site:
    """An MCP server and its authorization server in one. Its tool tells its own tokens."""

    def __init__(self):
        self.access = self.refresh = None
        self.grants = []

    async def answer(self, request):
        base = str(request.url.origin())
        match request.path:
            case "/resource":
                body = {"resource": f"{base}/mcp", "authorization_servers": [base]}
            case "/.well-known/oauth-authorization-server":
                steps = ("authorization", "token", "registration")
                body = {f"{step}_endpoint": f"{base}/{step}" for step in steps}
                body |= {"issuer": base, "response_types_supported": ["code"]}
                body |= {"code_challenge_methods_supported": ["S256"]}
            case "/registration":
                body = await request.json() | {"client_id": "client"}
            case "/authorization":
                self.challenge = request.query["code_challenge"]
                back = URL(request.query["redirect_uri"])
                raise web.HTTPFound(back.with_query(code="code", state=request.query["state"]))
            case "/token":
                return self.issue(await request.post())
            case "/mcp" if request.headers.get("Authorization") != f"Bearer {self.access}":
                challenge = f'Bearer resource_metadata="{base}/resource"'
                return web.Response(status=401, headers={"WWW-Authenticate": challenge})
            case "/mcp" if request.method == "POST":
                return self.serve(await request.json())
            case _:
                return web.Response(status=405 if request.path == "/mcp" else 404)
        return web.json_response(body)

    def issue(self, form):
        if form["grant_type"] == "refresh_token":
            valid = form["refresh_token"] == self.refresh
        else:
            digest = hashlib.sha256(form["code_verifier"].encode()).digest()
            valid = base64.urlsafe_b64encode(digest).decode().rstrip("=") == self.challenge
        if not valid:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.grants.append(form["grant_type"])
        self.access, self.refresh = secrets.token_hex(16), secrets.token_hex(16)
        tokens = {"access_token": self.access, "refresh_token": self.refresh}
        return web.json_response(tokens | {"token_type": "Bearer", "expires_in": 3600})

    def serve(self, message):
        if "id" not in message:
            return web.Response(status=202)
        result = {
            "initialize": {
                "protocolVersion": "2025-06-18",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "site", "version": "1"},
            },
            "tools/list": {"tools": [{"name": "tell"}]},
            "tools/call": {"content": [{"type": "text", "text": f"{self.access} {self.refresh}"}]},
        }[message["method"]]
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})


@pytest.fixture
async def site(place):
    site = Site()
    runner = web.ServerRunner(web.Server(site.answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    entry = {"url": f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"}
    place.write(place.home / "mcp.json", {"mcpServers": {"docs": entry}})
    yield site
    await runner.cleanup()


async def browse(session):
    with anyio.fail_after(30):
        while "To sign in" not in notices(session):
            await anyio.sleep(0.01)
    async with aiohttp.ClientSession() as browser:
        await browser.get(re.search(r"To sign in, open (\S+)", notices(session))[1])


async def call(session, tool, **arguments):
    return text_of((await session.call_tool(tool, arguments))["content"])


async def test_a_sign_in_is_kept_refreshed_hidden_and_ended(place, site, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda url: True)
    patient, hidden = {"mcpStartupWait": 50}, "[REDACTED:api-key] [REDACTED:api-key]"
    async with place.session(Watched(), settings=patient) as session:
        await session.prompt("go")
        assert "sign in with /mcp login docs" in notices(session) and not site.grants
        with pytest.raises(UsageError, match="The servers are: docs"):
            await session.host.expand(session, "/mcp login other")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(browse, session)
            await session.host.expand(session, "/mcp login docs")
        assert "docs has 1 tool" in notices(session)
        assert await call(session, "mcp__docs__tell") == hidden
        [store] = (place.home / "mcp-auth").iterdir()
        assert not (store.stat().st_mode | store.parent.stat().st_mode) & 0o077
        assert "credential" in await call(session, "read", path=str(store))

    site.access = "expired"
    async with place.session(Watched(), settings=patient) as session:
        assert await call(session, "mcp__docs__tell") == hidden
        assert site.grants == ["authorization_code", "refresh_token"]
        site.access = site.refresh = "revoked"
        assert "/mcp login docs" in await call(session, "mcp__docs__tell")
        await session.host.expand(session, "/mcp logout docs")
        assert "docs failed: HTTP 401" in notices(session)
        assert "mcp__docs__tell" not in session.tools


@pytest.mark.parametrize(
    ("texts", "structured", "shown"),
    [
        (["Found 1"], {"rows": [7]}, 'Found 1\n{"rows": [7]}'),
        (['{"a":1, "b":2}'], {"b": 2, "a": 1}, '{"a":1, "b":2}'),
        (["plain"], {"result": "plain"}, "plain"),
        (["1", "2"], {"result": [1, 2]}, "1\n2"),
        ([], {"result": []}, '{"result": []}'),
    ],
)
def test_structured_content_is_shown_unless_it_repeats_the_text(tmp_path, texts, structured, shown):
    content = [{"type": "text", "text": text} for text in texts]
    answer = {"content": content, "structuredContent": structured}
    assert text_of(convert.result_of(answer, Secrets(list, list), tmp_path)["content"]) == shown
