"""What the host writes for the model, cut to what a person needs.

Such a note says in its first sentence what happened. The rest tells the model what to do about it,
and shows only when the conversation is unfolded.
"""

import re

_NOTICE_TAG = "[System notice] "
_SENTENCE_END = re.compile(r"\.\s|:?\n")
_NOTES_AT_END = re.compile(r"(?:^|\n\n)(?:\[[A-Z].*\](?:\n|\Z))+\Z")


def first_sentence(text: str) -> str:
    return _SENTENCE_END.split(text, maxsplit=1)[0].removesuffix(".")


def gist_of_notice(text: str) -> str | None:
    """One line for a `[System notice]`. None for any other text."""
    if not text.startswith(_NOTICE_TAG):
        return None
    return f"Told the agent: {first_sentence(text.removeprefix(_NOTICE_TAG))}"


def with_short_notes(output: str) -> str:
    """A failed command's output, in which each `[note]` at the end keeps its first sentence."""
    start = max(0, output.rfind("\n\n"))
    if not _NOTES_AT_END.match(output, start):
        return output
    notes = (
        f"[{first_sentence(line[1:-1])}]" if line else "" for line in output[start:].split("\n")
    )
    return output[:start] + "\n".join(notes)
