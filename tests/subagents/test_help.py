import shlex
import sys

from coordinator.cli import build_parser as coordinator_parser
from subagents.cli import build_parser, main


def examples_in(parser, program):
    lines = parser.format_help().partition("\nexamples:\n")[2].splitlines()
    return [shlex.split(line.rpartition(f" {program} ")[2]) for line in lines]


def test_every_help_has_examples_that_its_command_accepts():
    parser, commands = build_parser()
    for name, command in commands.items():
        examples = examples_in(command, "subagents")
        assert examples, f"Add an example for {name} to subagents/commands/help_texts.py"
        assert {parser.parse_args(words).command for words in examples} == {name}
    parser = coordinator_parser()
    assert [parser.parse_intermixed_args(words) for words in examples_in(parser, "coordinator")]


def test_a_help_leaves_out_the_flags_that_do_nothing():
    _, commands = build_parser()
    assert "--model" in commands["merge"].format_help()
    assert "--model" not in commands["discard"].format_help()
    assert "--no-sandbox" not in commands["run"].format_help()


def test_subagents_alone_prints_its_help(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["subagents"])
    assert main() == 0
    assert "examples:" in capsys.readouterr().out
