"""`/init`, which has the agent draft an `AGENTS.md`."""

from coordinator.extensions.api import Command
from coordinator.session.agent import AgentSession

_PROMPT = """\
Draft an AGENTS.md for this project. Every coding agent that works here will read it first.

Look at the README, the build files, the CI configuration and a few source files and tests. Then \
write down what a newcomer would get wrong or take long to find:

- the exact commands to install, build, lint, and run all tests and one test. Run the quick ones \
to be sure that they work;
- how the code is laid out, in a few lines;
- conventions that no tool enforces, and files that are generated or must not be edited.

Stay under 60 lines. Leave out general advice, and whatever you could not confirm. Do not repeat \
what CLAUDE.md, .claude/rules or .cursor/rules say, since those are read too. If AGENTS.md exists, \
keep what is right in it, and correct or add the rest. End by telling me to review the file and to \
run /reload."""


async def _run(session: AgentSession, wishes: str) -> str:
    return f"{_PROMPT}\n\n{wishes}".strip()


INIT_COMMAND = Command("init", "Have the agent draft an AGENTS.md", _run, hint="[wishes]")
