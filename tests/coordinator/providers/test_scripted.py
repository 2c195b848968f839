import anyio

from coordinator.providers.client import Providers
from coordinator.providers.estimate import estimate_tokens
from coordinator.providers.model import Price
from coordinator.providers.scripted import Reply
from coordinator.transcript.messages import text_of, tool_calls, user_message
from tests.support.provider_client import Client, RecordingMeter, catalog_of


def scripted(script, **options):
    catalog = catalog_of()
    return Client(None, Providers(catalog), catalog.add_scripted(script, **options))


async def test_a_script_streams_and_is_priced_like_any_model():
    answer = Reply("Hi", [("read", {"n": 1})] * 2, input_tokens=1000, output_tokens=9999)
    events = []
    client = scripted(lambda request: answer, price=Price.flat(1, 10))
    reply = await client.ask(meter=RecordingMeter(100), on_stream=lambda e, _: events.append(e))
    assert text_of(reply["content"]) == events[1]["delta"] == "Hi"
    assert len({call["id"] for call in tool_calls(reply)}) == 2
    assert (reply["usage"]["output"], reply["usage"]["cost"]["total"]) == (100, 0.002)


async def test_a_failing_or_broken_script_gives_an_error_reply():
    failed = await scripted(lambda request: Reply(error="Busy", error_kind="transient")).ask()
    broken = await scripted(lambda request: 1 / 0).ask()
    assert (failed["errorMessage"], failed["errorKind"]) == ("Busy", "transient")
    assert broken["errorMessage"] == "ZeroDivisionError: division by zero"


async def test_an_async_script_can_be_cancelled():
    async def script(request):
        scope.cancel()
        await anyio.sleep_forever()

    meter = RecordingMeter()
    with anyio.CancelScope() as scope:
        await scripted(script).ask(meter=meter)
    assert meter.reply["stopReason"] == "aborted"


def test_estimates_count_bytes_of_text_but_not_of_images():
    image = {"type": "image", "data": "A" * 1_000_000, "mimeType": "image/png"}
    assert estimate_tokens(user_message("語" * 400)) > 2 * estimate_tokens(user_message("a" * 400))
    assert 1000 < estimate_tokens(user_message("", [image])) < 2000
