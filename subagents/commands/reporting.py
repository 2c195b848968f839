"""Prints a job's report: for `subagents report`, and when a job ends."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from coordinator import Host, Options, UsageError
from coordinator.modes.process import write_out
from coordinator.transcript.codec import dumps
from subagents.commands import host_for_folder
from subagents.commands.finding import Found, find_ids
from subagents.review.building import build_report
from subagents.review.model import JobReport, to_json
from subagents.review.text import as_text
from subagents.run.team import Team
from subagents.state.children import Subagent, batch_of
from subagents.state.roster import Roster

_NARROWEST, _WIDEST = 40, 120


async def print_report(args: argparse.Namespace) -> int:
    """Print a job's report. It does not open the session, so it works while the job runs."""
    async with host_for_folder(args) as host:
        found = find_job(host, args)
        roster, ledger = await found.read(host)
        report = await build_report(host, roster, ledger, subjects_of(found, roster))
        if args.format == "json":
            write_out(dumps(to_json(report)).decode())
        elif args.format == "markdown":
            from subagents.review.markdown import as_markdown

            write_out(as_markdown(report, host.secrets.redact))
        elif args.format == "html":
            from coordinator.export.markup import Markup
            from subagents.review.html import as_page

            write_out(as_page(report, ledger, Markup(host.secrets.redact)))
        else:
            write_out(_for_this_terminal(report))
    return 0


def find_job(host: Host, args: argparse.Namespace) -> Found:
    return find_ids(host, [args.id] if args.id else [], args.session)[0]


def subjects_of(found: Found, roster: Roster) -> Sequence[Subagent]:
    """The subagents that a report covers. Naming one item selects its whole job."""
    subjects = [batch_of(each) or each for each in found.subagents(roster)]
    if not subjects:
        raise UsageError("That session has started no subagent, so there is nothing to report")
    return subjects


async def tell_report(team: Team, subject: Subagent) -> JobReport:
    """Print the report of a job that this process has run, and return it."""
    report = await build_report(team.host, team.roster, team.ledger, [subject])
    say_report(report)
    return report


async def tell_saved_report(session: Path) -> None:
    """Print the report of a job that another process has run."""
    async with Host(Options(cwd=Path.cwd(), env=os.environ)) as host:
        roster, ledger = await Found(session).read(host)
        say_report(await build_report(host, roster, ledger, roster.started))


def say_report(report: JobReport) -> None:
    """Print the report on stderr, like all of a job's other messages."""
    with suppress(OSError):  # after a hang-up there is nobody to tell
        print(_for_this_terminal(report), file=sys.stderr, flush=True)


def _for_this_terminal(report: JobReport) -> str:
    columns = shutil.get_terminal_size().columns
    return as_text(report, max(_NARROWEST, min(columns, _WIDEST)))
