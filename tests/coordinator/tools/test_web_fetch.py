"""`web_fetch`, against a loopback server. Other addresses are only parsed."""

import gzip
import re
import socket
from pathlib import Path

import anyio
import pytest
from aiohttp import web
from yarl import URL

from coordinator import text_of
from coordinator.tools.web import addresses
from coordinator.tools.web.addresses import is_allowed, is_public
from tests.support.resources import Watched, notices
from tests.support.scripts import calls, start

KEY = "sk-dummy_0123456789abcdef"
NOT_PUBLIC = """
192.0.0.8 192.0.0.192
127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
168.63.129.16 224.0.0.1 255.255.255.255 ::1 :: fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff02::1
::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: 2001::1
"""
PAGE = """<html><head><title>Guide</title><script>track()</script></head><body><nav>Menu</nav>
<h1>Café</h1><p>Call <code>a_b</code>, see <a href="../more">more</a>.</p><pre>x = 1
  y</pre><img src="data:image/png;base64,AAAA" alt="plot"></body></html>"""


@pytest.fixture
async def site(monkeypatch):
    for name in ("http", "https", "all", "no"):
        monkeypatch.delenv(f"{name}_proxy", raising=False)
        monkeypatch.delenv(f"{name.upper()}_PROXY", raising=False)
    seen, done = [], anyio.Event()

    async def answer(request):
        seen.append(request)
        kind = request.query.get("type", "text/plain")
        match request.path:
            case "/to":
                raise web.HTTPFound(request.query.get("url", "/to"))
            case "/docs/page":
                return web.Response(text=PAGE, content_type="text/html", charset="latin-1")
            case "/chinese":
                body = request.query.get("head", "") + "朱镕基𠀀"
                return web.Response(body=body.encode("gb18030"), headers={"Content-Type": kind})
            case "/deep":
                return web.Response(text="<div>" * 3000 + "bottom", content_type="text/html")
            case "/tangled":
                return web.Response(text="<ol>" + "<li>x</li>" * 300_000, content_type="text/html")
            case "/bomb":
                body = gzip.compress(b"line\n" * 4_000_000, 1)
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
            case "/slow":
                await done.wait()
            case "/say":
                return web.Response(text=request.query["text"], content_type=kind)
            case "/key":
                return web.Response(text=f"<p>{KEY} {'x' * 48_930}{KEY} end", content_type=kind)
        raise web.HTTPNotFound(text="No such page")

    runner = web.ServerRunner(web.Server(answer))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    yield f"127.0.0.1:{runner.addresses[0][1]}", seen
    done.set()
    await runner.cleanup()


@pytest.fixture
def names(monkeypatch):
    """Stands in for DNS: each look-up takes the next answer. 127.0.0.1 counts as public."""
    answers = []

    async def look_up(host, port, **_):
        return [(socket.AF_INET, 0, 0, "", (address, port)) for address in answers.pop(0)]

    monkeypatch.setattr(addresses.anyio, "getaddrinfo", look_up)
    monkeypatch.setattr(addresses, "is_public", lambda address: address == "127.0.0.1")
    return answers


async def fetch(session, url):
    result = await session.call_tool("web_fetch", {"url": url})
    return "ERROR " * result.get("isError", False) + text_of(result["content"])


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public(address):
    assert not is_public(address)


def test_public_addresses_and_the_allow_list():
    assert all(map(is_public, ["8.8.8.8", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::808:808"]))
    allowed = ["localhost:3000", "*.corp.test", "[::1]:80", "http://Wiki/"]
    for url in ("localhost:3000", "a.b.corp.test", "[::1]", "WIKI.:8080"):
        assert is_allowed(URL(f"http://{url}/"), allowed)
    for url in ("localhost:3001", "corp.test.evil.test", "evilcorp.test", "[::1]:81", "wiki.x"):
        assert not is_allowed(URL(f"http://{url}/"), allowed)


async def test_loopback_is_refused_in_every_spelling_and_a_project_cannot_allow_it(place, site):
    host, seen = site
    port = host.partition(":")[2]
    place.write(".coordinator/settings.json", {"webFetchAllow": ["*"]})
    async with place.session(Watched(), approve=True) as session:
        assert "ignored webFetchAllow" in notices(session)
        for name in ("127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"):
            assert "ERROR Refused" in await fetch(session, f"http://{name}:{port}/say?text=x")
        assert "not an http" in await fetch(session, f"file://{place.cwd}/x")
        assert "password" in await fetch(session, f"http://me:pw@{host}/")
    assert not seen


async def test_a_label_means_what_it_means_to_a_browser(place, site):
    host, _ = site
    async with place.session(Watched(), settings={"webFetchAllow": [host]}) as session:
        for query in (
            {"type": "text/plain; charset=gb2312"},
            {"type": "text/html; charset=gb2312"},
            {"type": "text/html", "head": "<meta charset='GB2312'>"},
        ):
            url = URL(f"http://{host}/chinese").with_query(query)
            assert "朱镕基𠀀" in await fetch(session, str(url))


async def test_each_redirect_is_checked_and_there_are_few(place, site):
    host, seen = site
    async with place.session(Watched(), settings={"webFetchAllow": [host]}) as session:
        other = host.replace("127.0.0.1", "localhost")
        assert "Refused: localhost" in await fetch(session, f"http://{host}/to?url=http://{other}/")
        assert [request.path for request in seen] == ["/to"]
        assert (await fetch(session, f"{host}/say?text=plain")).endswith("\n\nplain")
        assert "not an http" in await fetch(session, f"http://{host}/to?url=file:///x")
        assert "after 5 redirects" in await fetch(session, f"http://{host}/to")
        assert await fetch(session, f"http://{host}/to?url=/docs/page") == (
            f"[From http://{host}/docs/page]\n\nGuide\n\n# Café\n\n"
            f"Call `a_b`, see [more](http://{host}/more).\n\n```\nx = 1\n  y\n```\n\n![plot]()"
        )


async def test_it_connects_to_the_address_that_it_checked(place, site, names):
    host, seen = site
    name = host.replace("127.0.0.1", "localhost")
    names += [["127.0.0.1"], ["127.0.0.1", "127.0.0.2"]]
    async with place.session(Watched()) as session:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(socket, "getaddrinfo", None)  # so a second look-up would fail
            assert (await fetch(session, f"http://{name}/say?text=hi")).endswith("\nhi")
        assert "Refused" in await fetch(session, f"http://{name}/say?text=hi")
    assert [request.host for request in seen] == [name]


async def test_a_proxy_gets_the_checked_address_unless_the_name_is_allowed(
    place, site, names, monkeypatch
):
    host, seen = site
    monkeypatch.setenv("http_proxy", f"http://{host}")
    names += [["127.0.0.1"], ["127.0.0.2"], ["127.0.0.1"]]
    async with place.session(Watched(), settings={"webFetchAllow": ["wiki.test"]}) as session:
        await fetch(session, "http://docs.test/a")
        assert "Refused" in await fetch(session, "http://docs.test/b")
        await fetch(session, "http://wiki.test/c")
        monkeypatch.setenv("https_proxy", f"http://{host}")
        assert "the proxy answered HTTP 404" in await fetch(session, "docs.test")
    targets = [request.raw_path for request in seen]
    assert targets == ["http://127.0.0.1/a", "http://wiki.test/c", "127.0.0.1:443"]
    assert seen[0].headers["Host"] == "docs.test"


async def test_results_are_bounded_and_redacted(place, site):
    host, _ = site
    place.env["OPENAI_API_KEY"] = KEY
    async with place.session(Watched(), settings={"webFetchAllow": [host]}) as session:
        huge = await fetch(session, f"http://{host}/bomb")
        assert "only the first 4 MB" in huge and len(huge) < 50_000
        saved = Path(re.search(r"all of it is in (.*)]", huge)[1])
        assert 4 << 20 <= saved.stat().st_size < 5 << 20
        for kind in ("text/plain", "text/html"):
            shown = await fetch(session, f"http://{host}/key?type={kind}")
            assert "[REDACTED" in shown and "sk-d" not in shown
        assert not any(KEY in path.read_text() for path in saved.parent.iterdir())
        assert "bottom" in await fetch(session, f"http://{host}/deep")
        assert "not text" in await fetch(session, f"http://{host}/say?text=x&type=application/pdf")
        missing = await fetch(session, f"http://{host}/gone")
        assert re.fullmatch(r"ERROR .*HTTP 404.\s+No such page", missing)
    quick = {"webFetchAllow": [host], "webFetchTimeout": 0.3}
    async with place.session(Watched(), settings=quick) as session:
        for path in ("slow", "tangled"):
            assert "after 0.3 s" in await fetch(session, f"http://{host}/{path}")


async def test_a_read_only_role_that_names_webfetch_has_it(place):
    role = "---\ntools: Read, WebFetch\nreadonly: true\n---\nLook it up."
    place.write(place.home / "agents/docs.md", role)
    cast = Watched([calls(start("a", agent="docs"))])
    async with place.session(cast) as session:
        await session.prompt("go")
        assert notices(session) == ""
    assert cast.tools["a"][:2] == ["read", "web_fetch"]
