from pathlib import Path

import pytest

from tests.support.place import RecordingUI
from tests.support.scripts import Cast, calls, results, start

EXAMPLE = [Path(__file__).parents[2] / "examples/confirm_risky.py"]
REMOVE = ("bash", {"command": "rm -rf build"})


@pytest.mark.parametrize("answer", [True, False])
async def test_a_childs_request_is_labelled_by_name_and_the_answer_holds(place, answer):
    output = place.write("build/output", "")
    cast, ui = Cast([calls(start("tidy"))], tidy=[calls(REMOVE)]), RecordingUI(answer)
    async with place.session(cast, ui=ui, extension_paths=EXAMPLE) as session:
        await session.prompt("go")
    assert ui.questions == ["Subagent tidy wants to run a command that deletes recursively"]
    assert output.exists() != answer


async def test_with_nobody_to_ask_it_blocks(place):
    output = place.write("build/output", "")
    async with place.session(Cast([calls(REMOVE)]), extension_paths=EXAMPLE) as session:
        await session.prompt("go")
        assert "nobody is there" in results(session)[0] and output.exists()


async def test_it_asks_only_about_risky_commands(place):
    risky = ["rm a -r", "rm \\\n -fR a", "sudo ls", "git push -f", "git -C a reset --hard"]
    harmless = ["rm a-r", "grep -r rm .", "git push origin fix-f", "rm a; ls -R", "git reset a"]
    ui = RecordingUI(False)
    async with place.session(Cast(), ui=ui, extension_paths=EXAMPLE) as session:
        for command in risky + harmless:
            ui.questions.clear()
            await session.call_tool("bash", {"command": f"exit; {command}"})
            assert bool(ui.questions) == (command in risky), command
