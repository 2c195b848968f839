"""Secrets that are recognised by their shape, by their file's name, or in part.

Every secret here is made up when the test runs, so that no scanner finds one in this file.
"""

import json
import random
import string
import subprocess

import pytest
from hypothesis import given, settings, strategies as st

from coordinator import text_of
from coordinator.redaction import MARK, FoundSecrets, Redactor, Secrets
from tests.support.repositories import commit
from tests.support.resources import Watched

HEX = "0123456789abcdef"


def noise(length, seed=0, letters=string.ascii_letters + string.digits):
    return "".join(random.Random(f"{length} {seed}").choices(letters, k=length))


def private_key(seed=0):
    kind = "RSA PRIVATE" + " KEY"
    lines = [noise(64, (seed, number)) for number in range(6)] + [noise(10, seed) + "=="]
    return "\n".join([f"-----BEGIN {kind}-----", *lines, f"-----END {kind}-----", ""]), lines


TOKENS = [
    "ghp_" + noise(36),
    "sk-ant-api03-" + noise(95),
    "AKIA" + noise(16, letters=string.ascii_uppercase),
    "sk_live_" + noise(24),
    "xoxb-" + f"{noise(12, letters=string.digits)}-{noise(24)}",
    "sk_test_" + noise(99),
    f"xapp-1-A{noise(10, letters=string.digits)}-{noise(13, letters=string.digits)}-{noise(64)}",
    f"hooks.slack.com/services/T{noise(8)}/B{noise(10)}/{noise(24)}",
    "gldt-" + noise(20),
    f"ABSK{noise(127)}=",
    f"ATATT3{noise(177)}={noise(8)}",
    f"eyJ{noise(30)}.eyJ{noise(50)}.{noise(43)}",
]
KNOWN = "sk-ant-api03-" + noise(18, "known")


def secrets_of(**env):
    return Secrets(list, list, (), FoundSecrets(env))


async def shown(session, tool, **arguments):
    return text_of((await session.call_tool(tool, arguments))["content"])


@pytest.mark.parametrize("token", TOKENS, ids=range(len(TOKENS)))
def test_a_token_is_recognised_by_its_shape_and_no_cut_shows_its_start(token):
    secrets = secrets_of()
    assert secrets.redact(f'a={token}, "b\\n{token}"') == f'a={MARK}, "b\\n{MARK}"'
    assert secrets.redact_all({"a": [token]}) == {"a": [MARK]}
    assert secrets.head(f"é {token} b".encode(), 18) == "é ".encode()


def test_so_are_a_private_key_and_a_password_in_an_address():
    redact, (key, lines) = secrets_of().redact, private_key()
    hidden = key.replace("\n".join(lines), "\n".join([MARK] * len(lines)))
    assert redact(key + noise(40, letters=HEX)) == hidden + noise(40, letters=HEX)
    assert redact(json.dumps(key)) == json.dumps(hidden)
    assert redact(f"pg://me:{noise(20)}@db/x") == f"pg://me:{MARK}@db/x"


@pytest.mark.parametrize(
    "text",
    [
        f"commit {noise(40, letters=HEX)} sha512-{noise(86)}== task-{noise(40)}",
        'class="sk-fading-circle-with-a-very-long-name-2"',
        "ghp_" + "x" * 36,
        "AKIA" + "IOSFODNN7EXAMPLE",
        'f"pg://{user}:{password}@db" pg://user:my-secret-password@db',
        f'if line == "{private_key()[0].splitlines()[0]}":\n    return "{noise(40, letters=HEX)}"',
        f"Keys start with {KNOWN[:13]}, and this is too short: {KNOWN[-11:]}",
        "my-project-name is at https://hooks.example/services/",
    ],
    ids=range(8),
)
def test_ordinary_text_is_left_alone(text):
    hook = f"https://hooks.example/services/a1{noise(22)}"
    secrets = secrets_of(A_KEY=KNOWN, B_SECRET="my-project-name-dev-secret", HOOK_SECRET=hook)
    assert secrets.redact(text) == text


@given(st.integers(5, len(KNOWN) - 12), st.integers(12, 30), st.integers(0, 7))
def test_any_12_characters_of_a_known_secret_are_redacted(start, length, indent):
    text = " " * indent + KNOWN[start : start + length]
    assert secrets_of(A_KEY=KNOWN).redact(text) == " " * indent + MARK


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*TOKENS, KNOWN[:24], private_key()[0], "é", "sk-", "a"]), max_size=5),
    st.integers(1, 90),
)
def test_a_stream_is_redacted_however_it_is_split(pieces, size):
    secrets, data = secrets_of(A_KEY=KNOWN), " ".join(pieces).encode()
    redactor = Redactor(secrets)
    chunks = [redactor.feed(data[at : at + size]) for at in range(0, len(data), size)]
    assert b"".join([*chunks, redactor.finish()]).decode() == secrets.redact(data.decode())


async def test_the_usual_files_are_redacted_and_their_other_settings_are_not(place):
    key, lines = private_key()
    files = {
        "config/master.key": "{}",
        "terraform.tfvars": 'key_name = "deployer-key-2024"\ndb_password = "{}"\n',
        ".npmrc": "//localhost:4873/:_authToken={}\n",
        "deploy/service-account.json": '{{"type": "service_account", "client_secret": "{}"}}',
        ".netrc": "machine db login me password {}\n",
        ".env": "DB_PW={}\n",
    }
    for name, content in files.items():
        place.write(name, content.format(noise(32, name, HEX)))
    place.write("a/b/c/d/e/server.pem", key)
    async with place.session(Watched()) as session:
        for name, content in files.items():  # with a glob, so that the call names no file
            assert await shown(session, "bash", command=f"cat {name[:-1]}?") == content.format(MARK)
        assert await shown(session, "bash", command=". ./.env; echo ${DB_PW:0:24}.") == f"{MARK}.\n"
        middle = await shown(session, "read", path="a/b/c/d/e/server.pem", offset=3)
        assert MARK in middle and not any(line in middle for line in lines)


async def test_committed_test_data_is_shown_and_git_is_asked_once_for_a_shape(place, monkeypatch):
    data = f"{TOKENS[0]}\n{private_key()[0]}"
    commit(place, {"fixture.txt": data})
    run, ran = subprocess.run, []
    async with place.session(Watched()) as session:
        monkeypatch.setattr(subprocess, "run", lambda *a, **k: ran.append(a) or run(*a, **k))
        assert await shown(session, "bash", command="cat fixture.txt") == data
        for seed in (1, 2):
            place.write("log", f"ghp_{noise(36, seed)}\n{private_key(seed)[0]}")
            assert (await shown(session, "read", path="log")).count(MARK) == 8
        assert len(ran) == 2


@pytest.mark.parametrize("name", [".env", "notes.txt"])
async def test_write_loses_no_secret_whatever_it_puts_in_its_place(place, name):
    secret = noise(20) if name == ".env" else TOKENS[0]
    path = place.write(name, f"API_KEY={secret}\n")
    async with place.session(Watched()) as session:
        await shown(session, "read", path=name)
        for stand_in in ("[REDACTED]", "***", "your-key-here", "", MARK):
            result = await shown(session, "write", path=name, content=f"API_KEY={stand_in}\n")
            assert "Nothing was written" in result
        assert "not run" in await shown(session, "bash", command=f"echo '{MARK}' > {name}")
        assert path.read_text() == f"API_KEY={secret}\n"
        assert "Wrote" in await shown(session, "write", path=name, content=f"A=1\nKEY={secret}\n")


async def test_the_user_and_the_agent_are_told_when_a_command_loses_a_secret(place):
    commit(place, {".gitignore": ".env\n", ".env.test": f"API_KEY={noise(20, 'committed')}\n"})
    place.write(".env", f"API_KEY={noise(20)}\n")
    async with place.session(Watched()) as session:
        notices = session.host.ui.notices
        for harmless in ("echo A=1 >> .env", "echo > .env.test", "sed -i s/API_KEY/A_KEY/ .env"):
            assert await shown(session, "bash", command=harmless) == "(no output)"
        assert notices == []
        result = await shown(session, "bash", command="echo API_KEY=[REDACTED] > .env")
        assert "a secret in .env" in result and "a secret in .env" in notices[0]
        assert await shown(session, "bash", command="true") == "(no output)"


def test_a_secret_is_found_among_thousands_and_whatever_its_characters():
    odd = ["pa(ss|w.rd\\+[" + noise(4), "pässwört#" + noise(4), "bad\udcff" + noise(6)]
    many = [noise(40, seed) for seed in range(400)]
    secrets = Secrets(lambda: [*odd, *many], list, shortest=8)
    for shown_part in [*odd, *(secret[17:29] for secret in many)]:
        assert secrets.redact(f"\udc80 {shown_part} é") == f"\udc80 {MARK} é"
