"""An item in a command, as real shells read it."""

import random
import subprocess

import pytest

from coordinator import UsageError
from subagents.checks.quoting import command_for
from tests.support.place import need_program

PIECES = [
    *"a7é-/=~*?!#;&|<>()[]{},'\"\\`$",
    *("b.py", "%s", "if"),
    *(" ", "\t", "\n", "$HOME", "$(touch ran)", "`touch ran`", "; touch ran #", "{item}", "{a,b}"),
]
# Each is one word of a command, and what that word must come to.
WORDS = [
    ("{item}", "@"),
    ("'{item}'", "@"),
    ('"{item}"', "@"),
    ("x/{item}.py", "x/@.py"),
    ("'a \"{item}\" b'", 'a "@" b'),
    ("\"it's '{item}'\"", "it's '@'"),
    ('"\\"{item}\\\\"', '"@\\'),
    ("\\'{item}", "'@"),
    ("'\\'{item}", "\\@"),
    ("{item}'{item}'\"{item}\"", "@@@"),
    ("$v{item}", "V@"),
    ('"$v{item}"', "V@"),
    ("'$'{item}", "$@"),
    ("'${item}'", "${item}"),
    ("'{{item}}'\"\\{item}\"'\\{print}'", "{{item}}{item}{print}"),
    ("a#{item}", "a#@"),
    ('"$(printf %s. {item})"', "@."),
    ("\"$( (printf %s. '{item}') )'{item}\"", "@.'@"),
    ('"`printf %s. {item}`"', "@."),
    ('"${unset:-{item}}"', "@"),
    ("$((1 << 2)){item}", "4@"),
    ("'{print $1}'", "{print $1}"),
]


@pytest.mark.parametrize("shell", ["bash", "sh"])
def test_any_item_is_one_word_and_stays_text(tmp_path, shell):
    chance, script, expected = random.Random(15), [], []
    words = WORDS + [("$'\\'{item}\\t'", "'@\t")] * (shell == "bash")
    for _ in range(600):
        item = "".join(chance.choices(PIECES, k=chance.randint(1, 5)))
        chosen = chance.sample(words, 3)
        template = f"# it's {{item}}\nprintf '%s\\0' {' '.join(word for word, _ in chosen)}"
        script.append(command_for(template, item))
        expected += [value.replace("@", item) for _, value in chosen]
    (tmp_path / "script").write_text("\n".join(["v=V", *script]))
    done = subprocess.run([need_program(shell), "script"], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().split("\0")[:-1] == expected, done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_usual_path_is_written_out_and_the_shells_own_braces_stay():
    template = "mypy {path} '{path}' ${path} \\{path} {other}"
    assert command_for(template, {"path": "a/b.py"}) == (
        "mypy a/b.py 'a/b.py' ${path} {path} {other}"
    )


@pytest.mark.parametrize("template", ["echo $(({item} + 1))", "cat <<END\n{item}\nEND"])
def test_a_place_where_it_would_not_stay_text_is_refused(template):
    with pytest.raises(UsageError, match="cannot be quoted safely"):
        command_for(template, "a")
