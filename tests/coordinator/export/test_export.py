import html
import json
import re
import subprocess
from pathlib import Path

import pytest

from coordinator import Reply, Transcript, UsageError
from coordinator.export.command import setup as add_export
from coordinator.export.page import export_html
from coordinator.transcript.messages import user_message
from coordinator.transcript.usage import format_cost
from tests.support.place import need_program
from tests.support.scripts import Cast, Hold, calls, child, start

MARKUP = "</pre></title><script>document.title='ran'</script>"
MARKUP += "<img src=x onerror=\"document.title='ran'\">"
LINKS = "[a](javascript:alert(1)) ![b](http://127.0.0.1:1/b.png) **bold** \x1b[2J"
PROBE = """<script>
const all = selector => [...document.querySelectorAll(selector)];
const box = element => element.getBoundingClientRect();
document.body.textContent = JSON.stringify({
  title: document.title,
  active: all("script, img, iframe, [onerror], [href^=javascript]").length - 1,
  fetched: performance.getEntriesByType("resource").length,
  text: document.querySelector("#conversation").textContent,
  children: all(".chart a").map(a => [a.textContent, document.querySelector(a.hash).innerText]),
  bars: all(".bar").map(bar => [box(bar).left, box(bar).right]),
  track: [box(all(".track")[0]).left, box(all(".track")[0]).right],
  overflows: document.documentElement.scrollWidth > innerWidth,
});
</script>"""


def in_browser(place, page):
    command = [need_program("chromium"), "--headless", "--no-sandbox", "--disable-gpu"]
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    profile = f"--user-data-dir={place.root / 'browser'}"
    arguments = [*command, *quiet, profile, "--dump-dom", page.as_uri()]
    done = subprocess.run(arguments, capture_output=True, text=True, env=place.env, timeout=100)
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.DOTALL)[1]))


async def test_in_a_browser_text_stays_text_and_the_chart_is_in_order(place):
    place.write("page.txt", MARKUP)
    first = Reply(MARKUP, [("read", {"path": "page.txt"}), (MARKUP, {MARKUP: MARKUP})], MARKUP)
    steps = [first, calls(start("early")), calls(start("late", name='<b>"late')), LINKS + "x" * 500]
    cast = Cast(steps, early=[f"EARLY {MARKUP}"], late=[Reply(error=f"LATE {MARKUP}")])
    async with place.session(cast) as session:
        session.set_name(MARKUP)
        await session.prompt(MARKUP)
        text = export_html(session.host, session.transcript).read_text()
    # Without its policy the page would run whatever got through, and the probe can run too.
    unguarded, policies = re.subn(r"<meta http-equiv[^>]*default-src 'none'[^>]*>", "", text)
    seen = in_browser(place, place.write("probed.html", unguarded + PROBE))
    assert (policies, seen["title"], seen["active"], seen["fetched"]) == (1, MARKUP, 0, 0)
    assert seen["text"].count(MARKUP) >= 6 and "[a](javascript:alert(1))" in seen["text"]
    assert "bold ␛[2J" in seen["text"] and not seen["overflows"]
    (early, early_text), (late, late_text) = seen["children"]
    assert (early, late) == ("early", '<b>"late')
    assert f"EARLY {MARKUP}" in early_text and f"LATE {MARKUP}" in late_text
    (early_left, early_right), (late_left, late_right) = seen["bars"]
    assert early_left < early_right and early_left < late_left
    assert [early_left, late_right] == pytest.approx(seen["track"], abs=2.5)


async def test_grandchildren_are_included_and_every_cost_is_counted_once(place):
    cast = Cast([calls(start("kid"))], kid=[calls(start("grandkid"))], grandkid=["DEEP DOWN"])
    async with place.session(cast, subagents={"maxDepth": 2}) as session:
        await session.prompt("go")
        cost, kid = format_cost(session.spending.combined), format_cost(child(session, "kid").usage)
    done = place.run("coordinator", "--export", session.id[:8], "out/page.html")
    page = place.cwd / "out/page.html"
    assert (done.returncode, done.stdout, page.stat().st_mode & 0o777) == (0, f"{page}\n", 0o600)
    text = page.read_text()
    assert f"<dd>{cost} (" in text and f'class="cost">{kid}<' in text
    assert "DEEP DOWN" in text.partition('id="child-1"')[2] and text.count('class="bar"') == 2


async def test_the_command_shows_a_running_child_and_hides_keys(place):
    key = place.env["OPENAI_API_KEY"] = "sk-dummy-0123456789abcdef"
    hold = Hold()
    cast = Cast([calls(start("kid", wait=False))], kid=[hold])
    async with place.session(cast, wakes=True, setup=add_export) as session:
        with pytest.raises(UsageError, match="nothing to export"):
            await session.host.expand(session, "/export")
        await session.prompt(f"my key is {key}")
        await hold.reached.wait()
        await session.host.expand(session, '/export "my page.html"')
        assert session.host.ui.notices == [f"Exported to {place.cwd / 'my page.html'}"]
    text = (place.cwd / "my page.html").read_text()
    assert 'data-status="running"' in text and 'class="bar"' in text
    assert key not in text and "my key is [REDACTED" in text


async def test_damage_other_branches_and_a_lost_child_are_mentioned(place):
    async with place.session(Cast([calls(start("kid"))])) as session:
        await session.prompt("go")
        transcript, fork = session.transcript, session.transcript.leaf
        transcript.append_message(user_message("ABANDONED"))
        transcript.move_to(fork)
        transcript.append_message({"role": "fromTheFuture", "content": 5})
        transcript.append("compaction", summary="THE SUMMARY")
        child(session, "kid").path.unlink()
        with transcript.path.open("a") as file:
            file.write('{"type": "mess')
        text = export_html(session.host, Transcript.load(transcript.path)).read_text()
    for words in ("1 damaged line", "1 entry on other", "No transcript was saved", "THE SUMMARY"):
        assert words in text
    assert "ABANDONED" not in text


async def test_it_never_overwrites_a_file_that_is_not_a_page(place):
    async with place.session(Cast()) as session:
        await session.prompt("go")
        before = session.transcript.path.read_bytes()
        with pytest.raises(UsageError, match="not an earlier export"):
            export_html(session.host, session.transcript, session.transcript.path)
        assert session.transcript.path.read_bytes() == before
        own = place.write("index.html", "<!doctype html><p>The user's site")
        with pytest.raises(UsageError, match="not an earlier export"):
            export_html(session.host, session.transcript, own)
        assert own.read_text().endswith("site")
        for _ in range(2):
            export_html(session.host, session.transcript, Path("again.html"))
        odd = export_html(session.host, session.transcript, Path("~nosuchuser.html"))
        assert odd == place.cwd / "~nosuchuser.html"
    missing = place.run("coordinator", "--export", "nothing.jsonl")
    assert missing.returncode == 1 and "Cannot read" in missing.stderr


async def test_edits_are_diffs_and_reports_are_rendered(place):
    place.write("a.py", "keep\nx = 1\n")
    edit = {"path": "a.py", "edits": [{"oldText": "x = 1", "newText": "x = '<b>'"}]}
    bar = ("bash", {"command": r"printf '\033[32m%s\r%s\033[0m' 1$((0))% $((99))%"})
    steps = [calls(("read", {"path": "a.py"})), calls(("edit", edit), bar, start("kid"))]
    steps.append(calls(start("late", wait=False)))
    cast = Cast(steps, kid=[f"It is **so** {MARKUP}"], late=[Reply(error="No luck")])
    async with place.session(cast) as session:
        await session.prompt("go")
        page = export_html(session.host, session.transcript).read_text()
    shown = page.partition('id="conversation"')[2].partition("What each child did")[0]
    assert '<tr class="removed"><td data-line="2"></td><td>-x = 1<' in shown
    assert "+x = &#x27;&lt;b&gt;&#x27;" in shown and "oldText" not in shown
    assert "<strong>so</strong>" in shown and "<script" not in shown
    assert re.search('class="report" data-status="failed".*late.*No luck', shown)
    assert "&lt;subagent" not in shown and "\n99%<" in shown and "10%" not in shown
