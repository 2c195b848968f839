"""Helpers for the tests of skills, templates, extensions and MCP tools."""

import textwrap

from tests.support.scripts import Cast


class Watched(Cast):
    """A cast that also keeps the system prompt and the tools of everyone's requests."""

    def __init__(self, *parent, **children):
        super().__init__(*parent, **children)
        self.systems, self.tools = {}, {}
        """Of the latest request that each was sent."""

    async def __call__(self, request):
        name = self.name_of(request)
        self.systems[name], self.tools[name] = request.system, [t.name for t in request.tools]
        return await super().__call__(request)


def skill(name, description="Use it for tests.", body="Do it well.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\n{body}\n"


def extension(body):
    """A file whose `setup(api)` has this body."""
    lines = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    return f"import anyio\nfrom coordinator import Command, Tool\n\ndef setup(api):\n{lines}\n"


def notices(session):
    return "\n".join(session.host.ui.notices)
