"""The tool's `workflow` action, and what a script's calls borrow from the tool. Loaded on use."""

from functools import partial

from coordinator import AgentSession, Budget, Call, Json, Transcript, UsageError
from coordinator.session.callers import Caller
from coordinator.tools.schema import parse_arguments
from subagents.isolation.workspaces import reach
from subagents.options import By, StartRequest
from subagents.run.request import forbidden_to, limits_of
from subagents.run.team import TEAM, Team
from subagents.state.children import RunResult, Subagent, Workflow
from subagents.tool.arguments import Arguments
from subagents.tool.fields import NEW
from subagents.workflows import driver
from subagents.workflows.interpreter import ScriptError
from subagents.workflows.library import Source, find_source, guide
from subagents.workflows.starting import WorkflowRequest, start_workflow


def guide_for(team: Team, arguments: Arguments) -> str:
    """Any other field means that a workflow was to run."""
    if "name" in arguments.options or arguments.args:
        raise UsageError("Nothing was run: script takes the script, or a saved workflow's name")
    return guide(team.host)


def source_of(team: Team, given: str) -> Source:
    """A file is read as the session's workspace has it."""
    workspace = team.session.workspace
    return find_source(team.host, given, workspace.root, partial(reach, workspace))


async def start(team: Team, arguments: Arguments, earlier: Subagent | None, call: Call) -> Subagent:
    # A model that mends a script often repeats its name and forgets its ID.
    afresh, name = arguments.id == NEW, arguments.options.get("name")
    named = [] if afresh else team.roster.by_name.get(name or "", [])
    if not earlier and named and isinstance(named[-1], Workflow) and named[-1].status != "done":
        earlier = None if named[-1].run.unfinished else named[-1]
    source = source_of(team, arguments.script) if arguments.script else None
    request = WorkflowRequest(source, arguments.args, limits_of(arguments.options), name, afresh)
    try:
        return await start_workflow(team, request, earlier, call.caller, call.id)
    except ScriptError as error:
        raise UsageError(f"{error}. workflow with no other field returns the guide.") from None


async def run_script(
    session: AgentSession, workflow: Workflow, file: Transcript, budget: Budget
) -> RunResult | None:
    team: Team = session.state[TEAM]

    def parse(fields: Json, caller: Caller) -> StartRequest:
        arguments = parse_arguments(Arguments, {**fields, "action": "start"})
        if arguments.items is not None or arguments.id:
            raise UsageError("run starts one new child; for several, gather a run for each")
        if forbidden := forbidden_to(By.WORKFLOW, fields):
            raise UsageError(f"A workflow cannot give {' or '.join(forbidden)}; leave it out")
        arguments.vet(team, caller)
        return arguments.start_request(team)

    return await driver.run_script(team, workflow, file, budget, parse)
