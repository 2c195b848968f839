"""Proxies, certificates and connections, against real servers on loopback."""

import base64
import os
import socket
import subprocess
import sys
import threading

import anyio
import pytest
from yarl import URL

from coordinator.providers.client import Providers
from coordinator.providers.http.batching import MANY_STREAMS
from coordinator.providers.http.proxies import proxy_for
from tests.support.model_network import Authority, Proxy
from tests.support.model_server import APIS, CHAT, MESSAGES, ModelServer, Reply
from tests.support.provider_client import Client, catalog_of, serving

HOST = "models.test"


@pytest.fixture(autouse=True)
def env(monkeypatch):
    """Starts from no proxy and no CA setting. Every host name resolves to loopback."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_"):
            monkeypatch.delenv(name)
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    return lambda **values: [monkeypatch.setenv(n, str(value)) for n, value in values.items()]


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


async def ask(origin, tls=None, *, api=CHAT, path="/v1"):
    """The reply from a server that is addressed as `origin`, and the requests that reached it."""
    with ModelServer(lambda request: "Hi", tls=tls) as server:
        config = server.models_json(api)
        config["providers"]["local"]["baseUrl"] = f"{origin}:{URL(server.url).port}{path}"
        catalog = catalog_of(config)
        client = Client(server, Providers(catalog), catalog.get("local", "model"))
        reply = await client.ask()
        await client.providers.aclose()
    return reply, server.requests


def answered(reply):
    return reply.get("errorMessage") or reply["content"][0]["text"]


def basic(login):
    return f"Basic {base64.b64encode(login).decode()}"


@pytest.mark.parametrize("host", [HOST, "localhost"])
@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "SSL_CERT_DIR"])
async def test_a_private_authority_can_be_trusted(env, authority, variable, host):
    env(**{variable: authority.file if variable == "SSL_CERT_FILE" else authority.folder})
    reply, _ = await ask(f"https://{host}", authority.server_context(host))
    assert answered(reply) == "Hi"


@pytest.mark.parametrize("proxied", [False, True])
@pytest.mark.parametrize("fault", ["unable to get local issuer", "Hostname mismatch"])
async def test_a_bad_certificate_is_named_and_gets_no_request(env, authority, fault, proxied):
    misnamed = fault == "Hostname mismatch"
    with Proxy() as proxy:
        env(SSL_CERT_FILE=authority.file if misnamed else "")
        env(HTTPS_PROXY=proxy.address if proxied else "")
        tls = authority.server_context("other.test" if misnamed else HOST)
        reply, requests = await ask(f"https://{HOST}", tls)
    assert answered(reply).startswith(f"The TLS certificate of {HOST} is not trusted: {fault}")
    assert (reply["errorKind"], reply["usage"]["totalTokens"], requests) == ("fatal", 0, [])
    assert reply.get("blocking")


OTHER_USER_OF_AIOHTTP = """
import asyncio, ssl, sys
from coordinator.providers.http.certificates import import_aiohttp

import_aiohttp()
import aiohttp

async def main():
    body = {"model": "model", "stream": True, "messages": [{"role": "user", "content": "Hi"}]}
    async with aiohttp.ClientSession() as session:
        for name in ("other.test", "localhost", "localhost"):
            try:
                async with session.post(sys.argv[1], json=body, server_hostname=name):
                    print("trusted")
            except aiohttp.ClientConnectorCertificateError:
                print("refused")

asyncio.run(main())
print(ssl.create_default_context().cert_store_stats()["x509"])
"""


def test_other_code_that_uses_aiohttp_or_ssl_still_gets_the_certificates(env, authority):
    env(SSL_CERT_FILE=authority.file)
    with ModelServer(lambda request: "Hi", tls=authority.server_context("localhost")) as server:
        url = f"https://127.0.0.1:{URL(server.url).port}/v1/chat/completions"
        said = subprocess.check_output([sys.executable, "-c", OTHER_USER_OF_AIOHTTP, url])
    assert said.split() == [b"refused", b"trusted", b"trusted", b"1"]


async def test_a_missing_certificate_file_stops_https_only(env, tmp_path):
    env(SSL_CERT_FILE=tmp_path / "absent.pem")
    reply, _ = await ask(f"https://{HOST}")
    assert f"SSL_CERT_FILE ({tmp_path}/absent.pem)" in answered(reply)
    assert answered((await ask(f"http://{HOST}"))[0]) == "Hi"


@pytest.mark.parametrize("proxy_scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("scheme", "variable"),
    [("https", "HTTPS_PROXY"), ("https", "all_proxy"), ("http", "http_proxy")],
)
async def test_a_proxy_gets_its_own_password_and_the_server_its_key(
    env, authority, scheme, variable, proxy_scheme
):
    with Proxy(tls=proxy_scheme == "https" and authority.server_context("localhost")) as proxy:
        env(ALL_PROXY="socks://localhost:1", SSL_CERT_FILE=authority.file)
        env(**{variable: f"{proxy_scheme}://me:p%40ss@{proxy.address}"})
        tls = scheme == "https" and authority.server_context(HOST)
        reply, [request] = await ask(f"{scheme}://{HOST}", tls, api=MESSAGES)
    [(method, host, headers)] = proxy.seen
    assert (answered(reply), host, headers["proxy-authorization"]) == (
        "Hi",
        HOST,
        basic(b"me:p@ss"),
    )
    assert request.headers["authorization"] == "Bearer dummy-key-for-tests"
    assert "proxy-authorization" not in request.headers
    assert scheme == "http" or (method == "CONNECT" and "dummy-key" not in str(headers))


@pytest.mark.parametrize(("host", "exempt"), [(HOST, "a.example, .test"), ("127.0.0.1", "")])
async def test_no_proxy_and_loopback_go_direct(env, host, exempt):
    with Proxy() as proxy:
        env(HTTP_PROXY=proxy.address, NO_PROXY=exempt)
        reply, _ = await ask(f"http://{host}")
    assert answered(reply) == "Hi" and not proxy.seen


@pytest.mark.parametrize(
    ("url", "covering", "others"),
    [
        (
            "https://api.lab.test",
            "* lab.test .lab.test *.lab.test API.lab.test lab.test:443 https://api.lab.test/",
            "ab.test .api.lab.test lab.test:80 http://api.lab.test 10.0.0.0/8 : [ / lab.test:x .",
        ),
        ("http://10.1.2.3:81", "10.1.2.3 10.1.2.3:81 10.1.0.9/16", "10.1.2.30 10.2.0.0/16 ::/0"),
        ("http://[fd00::1]:81", "fd00::1 [fd00::1] [fd00::1]:81 fd00::/8", "fd00::2 [fd00::1]:82"),
    ],
)
def test_the_forms_of_no_proxy(env, url, covering, others):
    env(ALL_PROXY="proxy.test:3128", NO_PROXY=others.replace(" ", ","))
    assert proxy_for(URL(url)) == URL("http://proxy.test:3128")
    for entry in covering.split():
        env(NO_PROXY=f"other.test, {entry}")
        assert proxy_for(URL(url)) is None, entry


@pytest.mark.parametrize(
    ("address", "refusal", "cause", "kind"),
    [
        ("socks5://me:hunter2@{}", None, "ALL_PROXY names a socks5 proxy", "fatal"),
        ("http://me:hunter2@localhost:port", None, "ALL_PROXY is not an address", "fatal"),
        ("http://me:hunter2@{}", 407, "through the proxy {}: HTTP 407", "fatal"),
        ("http://me:hunter2@{}", 502, "through the proxy {}: HTTP 502", "transient"),
    ],
)
async def test_a_proxy_that_fails_is_named_and_not_bypassed(
    env, authority, address, refusal, cause, kind
):
    with Proxy(refusal) as proxy:
        env(ALL_PROXY=address.format(proxy.address), SSL_CERT_FILE=authority.file)
        reply, requests = await ask(f"https://{HOST}", authority.server_context(HOST))
    assert cause.format(proxy.address) in answered(reply) and "hunter2" not in answered(reply)
    assert (reply["errorKind"], reply["usage"]["totalTokens"], requests) == (kind, 0, [])


async def test_an_address_may_hold_a_login_and_a_query():
    reply, [request] = await ask("http://me:p%40ss@127.0.0.1", path="/v1?api-version=1")
    assert answered(reply) == "Hi" and request.headers["authorization"] == basic(b"me:p@ss")


async def test_requests_in_a_row_share_one_connection():
    threads = []  # the server has one for each connection
    async with serving(
        lambda request: threads.append(threading.current_thread()) or "Hi"
    ) as client:
        for _ in range(3):
            await client.ask()
    assert threads == threads[:1] * 3


async def test_an_error_keeps_its_status_when_its_body_cannot_be_read():
    async with serving(Reply(status=401, headers={"content-encoding": "gzip"})) as client:
        reply = await client.ask()
    assert reply["errorKind"] == "fatal" and answered(reply).startswith("HTTP 401")


def test_a_request_loads_no_sdk_and_leaves_the_garbage_collector_alone():
    program = f"""
import anyio, gc, sys
from tests.support.provider_client import serving

def touched(*_):
    raise AssertionError("the collector was tuned")

async def main():
    for api in {APIS}:
        async with serving("Hi", api) as client:
            assert (await client.ask())["stopReason"] == "stop"
            client.server.requests.clear()  # or the server would load the SDKs to check them

gc.disable = gc.freeze = gc.set_threshold = touched
anyio.run(main)
print(*{{"anthropic", "openai", "httpx2"}} & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == ""


async def test_many_streams_that_pause_each_get_their_end_on_new_and_reused_connections():
    holds, replies = [], []

    async def ask_once(client):
        replies.append(answered(await client.ask()))

    async with serving(lambda _: Reply("Hi there", hold=holds[-1])) as client:
        for number in (1, 2):
            holds.append(threading.Event())
            async with anyio.create_task_group() as tasks:
                for _ in range(2 * MANY_STREAMS):
                    tasks.start_soon(ask_once, client)
                count = number * 2 * MANY_STREAMS
                await anyio.to_thread.run_sync(client.server.wait_for_requests, count)
                await anyio.sleep(0.05)
                holds[-1].set()
    assert replies == ["Hi there"] * 4 * MANY_STREAMS
