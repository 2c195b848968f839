"""Conversations that share one provider, which allows only a few streams and refuses the rest.

python -m integration.benchmarks.rate_limit
"""

import argparse
import math
import threading
import time

import anyio

from coordinator.transcript.messages import user_message
from tests.support.model_server import APIS, CHAT, Reply
from tests.support.provider_client import results_for, serving


async def measure(args):
    slots, refused, finished = threading.Semaphore(args.streams), [], []

    def script(request):
        if request.prompts == ["Hello"]:
            return "Hi"
        if not slots.acquire(blocking=False):
            refused.append(request)
            return Reply(
                status=429, error="Too many streams", headers={"retry-after": args.retry_after}
            )
        time.sleep(args.seconds)
        calls = [("read", {})] if len(request.results) + 1 < args.turns else []
        return Reply("Working", calls, on_end=slots.release)

    async def child(number):
        messages, memo = [user_message(f"Task {number}")], {}
        while True:
            reply = await client.ask(messages, memo=memo, foreground=False)
            if reply["stopReason"] != "toolUse":
                finished.append(reply["stopReason"] == "stop")
                return
            messages += [reply, *results_for(reply)]

    async with serving(script, args.api) as client:
        await client.ask("Hello")  # as a parent would, which keeps late imports out of the time
        start = time.monotonic()
        async with anyio.create_task_group() as tasks:
            for number in range(args.children):
                tasks.start_soon(child, number)
        wall = time.monotonic() - start
    ideal = max(math.ceil(args.children * args.turns / args.streams), args.turns) * args.seconds
    print(
        f"finished {sum(finished)} of {args.children} in {wall:.1f} s, {wall / ideal:.2f}x the "
        f"ideal {ideal:.1f} s, with {len(refused)} refusals"
    )
    return all(finished)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--api", choices=APIS, default=CHAT)
    parser.add_argument("--children", type=int, default=20)
    parser.add_argument("--streams", type=int, default=4, help="how many the provider allows")
    parser.add_argument("--turns", type=int, default=2, help="requests per child")
    parser.add_argument("--seconds", type=float, default=3, help="length of a turn")
    parser.add_argument("--retry-after", type=float, default=1)
    raise SystemExit(not anyio.run(measure, parser.parse_args()))
