"""Kills a real job at the moment that its scripted children choose."""

import signal
import subprocess
import sys


def run_until_killed(command, children, where):
    """Kill the command once `children.due` is set, and then set `children.killed`."""
    with subprocess.Popen(command, **where) as job:
        while job.poll() is None and not children.due.wait(0.1):
            pass
        job.kill()
    children.killed.set()
    if job.returncode != -signal.SIGKILL:
        sys.exit(f"The job ended with {job.returncode} before it could be killed")
