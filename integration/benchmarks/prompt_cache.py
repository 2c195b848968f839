"""What our own patterns pay for input, on a server that models Anthropic's prompt cache.

Its rules are in `tests/support/prompt_cache.py`. Five minutes are played in three seconds.

    python -m integration.benchmarks.prompt_cache
"""

import argparse
import tempfile
import time

import anyio

from coordinator.transcript.messages import user_message
from coordinator.transcript.usage import sum_usage
from tests.support.model_server import MESSAGES, ModelServer, Reply
from tests.support.place import Place
from tests.support.prompt_cache import COST, cached
from tests.support.provider_client import results_for, serving
from tests.support.scripts import act

FIRST_TOKEN_SECONDS, FIVE_MINUTES = 0.3, 3


def caching_server(turns):
    def script(request):
        return Reply("Working", [("read", {})] if len(request.results) + 1 < turns else [])

    return cached(script, first_token_seconds=FIRST_TOKEN_SECONDS)


async def last_prompt_cost(script, prompts, lifetime=300, child=None):
    """What a real session pays for the last of these prompts, or else for starting `child`."""
    served = cached(script, lifetime=lifetime, first_token_seconds=0.05)
    with tempfile.TemporaryDirectory() as root, ModelServer(served) as server:
        place = Place(root)
        facts = {"cost": COST, "promptCache": {"short": lifetime}, "contextWindow": 1_000_000}
        server.write_models_json(place.home, MESSAGES, **facts)
        async with place.host(model="local/model") as host:
            session, before = await host.open_session(), 0
            for prompt in prompts:
                before = session.spending.combined["cost"]["total"]
                if (outcome := await session.prompt(prompt)).status != "done":
                    raise SystemExit(outcome.error)
            if child:
                await session.call_tool(*act("start", **child))
            return session.spending.combined["cost"]["total"] - before


async def fork(context, children):
    def script(request):
        if request.last.text != "Fork":
            return "Done"
        return Reply(calls=[act("start", task=f"Task {n}", fork=True) for n in range(children)])

    return await last_prompt_cost(script, [context, "Fork"])


async def closing_turn(context):
    def script(request):
        return "So far" if "must stop now" in request.last.text else Reply(calls=[("ls", {})])

    return await last_prompt_cost(script, [], child={"task": context, "max_turns": 3})


async def long_wait(context):
    def script(request):
        if request.last.text == "Delegate":
            return Reply(calls=[act("start", task="Take your time")])
        if request.last.text == "Take your time":
            time.sleep(4 * FIVE_MINUTES)
        return "Done"

    return await last_prompt_cost(script, [context, "Delegate"], FIVE_MINUTES)


async def run(args, *, warm):
    usages, system = [], "Project context." * (args.prefix_tokens // 4)

    async def child(number):
        messages, memo = [user_message(f"Task {number}")], {}
        for _ in range(args.turns):
            # Foreground requests never wait for a sibling, which gives the comparison.
            reply = await client.ask(messages, system=system, memo=memo, foreground=not warm)
            if "errorMessage" in reply:
                raise SystemExit(reply["errorMessage"])
            usages.append(reply["usage"])
            messages += [reply, *results_for(reply, [{"type": "text", "text": "line\n" * 400}])]

    model = {"cost": COST, "promptCache": {"short": 300}}
    async with (
        serving(caching_server(args.turns), MESSAGES, **model) as client,
        anyio.create_task_group() as tasks,
    ):
        for number in range(args.siblings):
            tasks.start_soon(child, number)
    return sum_usage(usages)


async def measure(args):
    together, warmed = await run(args, warm=False), await run(args, warm=True)
    uncached = (warmed["totalTokens"] - warmed["output"]) * COST["input"] / 1e6
    for name, dollars in (
        ("no cache (the same tokens at the input price)", uncached),
        ("breakpoints, all siblings at once", together["cost"]["total"]),
        ("breakpoints, one sibling first", warmed["cost"]["total"]),
    ):
        print(f"{name:<48}${dollars:.3f}  {1 - dollars / uncached:>4.0%} saved")
    context = "Project context." * (args.context_tokens // 4)
    print(f"\nWith {args.context_tokens:,} tokens of conversation:")
    for name, dollars in (
        ("a fork into 1", await fork(context, 1)),
        (f"a fork into {args.siblings}", await fork(context, args.siblings)),
        ("a child's two turns and its closing turn", await closing_turn(context)),
        ("a parent that waits 20 minutes for a child", await long_wait(context)),
    ):
        print(f"{name:<48}${dollars:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--siblings", type=int, default=20)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--prefix-tokens", type=int, default=10_000)
    parser.add_argument("--context-tokens", type=int, default=100_000)
    anyio.run(measure, parser.parse_args())
