"""A project with a tiny linter, and children that run the commands which a test gives them."""

import re
from collections import defaultdict

from tests.support.model_server import Reply

# Each line that says "bad" is an error. One that says "syntax" hides all others, as in mypy.
LINTER = """\
report() { grep -Hn "^$1" *.py | sed -E "s/^([^:]*:[0-9]*):(.*)/\\1: error: \\2  [$2]/" | grep .; }
if report syntax syntax; then
    echo 'Found 1 error in 1 file (errors prevented further checking)'
    exit 2
fi
! report bad misc
"""
LINT = "sh lint"


def file_in(request):
    return re.search(r"reports in (\S+)", request.prompts[0])[1]


class Fixers:
    """A file's child runs the next of its `commands` each time that it is told something.

    With none given, it fixes its whole file. When they are used up, it gives up.
    """

    def __init__(self):
        self.commands = {}
        self.told = defaultdict(list)
        """For each file, what its child had just been told, at each of its turns."""

    def __call__(self, request):
        if request.last.role == "tool":
            return "Done."
        file = file_in(request)
        since_reply = []
        for message in request.messages:
            since_reply = [] if message.role == "assistant" else [*since_reply, message.text]
        self.told[file].append("\n".join(since_reply))
        commands = self.commands.get(file, [f"sed -i s/^bad/good/ {file}"])
        if not commands:
            return Reply(calls=[("give_up", {"reason": "too hard"})])
        return Reply(calls=[("bash", {"command": commands.pop(0)})])
