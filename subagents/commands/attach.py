"""`subagents jobs`, `attach` and `stop`."""

import argparse

from subagents.commands import Commands


def add_parser(commands: Commands) -> None:
    jobs = commands.add_parser("jobs", help="the jobs and detached sessions of all folders")
    jobs.add_argument("--json", action="store_true", help="print one JSON list")
    jobs.set_defaults(run=_run)
    attach = commands.add_parser("attach", help="watch a job until it ends; leaving stops nothing")
    stop = commands.add_parser("stop", help="end a job, once its replies in flight have arrived")
    stop.add_argument("--now", action="store_true", help="do not wait for them")
    for command in (attach, stop):
        about = "any of its IDs or items, or its output file; default: this folder's newest"
        command.add_argument("id", nargs="?", metavar="ID", help=about)
        command.add_argument("--session", metavar="PATH|ID", help="the same, by its session")
        command.set_defaults(run=_run)


async def _run(args: argparse.Namespace) -> int:
    from coordinator import Options
    from subagents.commands.background import following, records

    home = Options().home
    if args.command == "jobs":
        return records.print_jobs(home, as_json=args.json)
    record = await records.find_by_any_id(home, args.id or args.session)
    if args.command == "attach":
        return await following.attach(home, record)
    return await following.stop(home, record, now=args.now)
