"""How often a job runs its test suite, and what the queue itself costs.

    python -m integration.benchmarks.merge_queue runs [--items 200] [--item-seconds 1] [OUTPUT ...]
    python -m integration.benchmarks.merge_queue cpu [--branch] [ITEMS ...]

`runs`: one item in 20 breaks the suite, one in 10 conflicts on one shared file, and the suite takes
five times as long as an item. OUTPUT is what a failure names: `files`, `tests` or `nothing`.

`cpu`: every item is good, and the suite is `true`. The figure is of the whole process tree.
"""

import argparse
import json
import resource
import tempfile
import time

from tests.support.default_model import make_default
from tests.support.model_server import ModelServer
from tests.support.place import Place
from tests.support.repositories import commit
from tests.support.scripted_job import checks_run, item, job_arguments, run_own_command

SUITE = """
[ $# = 0 ] && sleep {seconds}
bad=$(grep -l broken src/*)
failed=0
for file in $bad; do
    name=$(basename $file .py)
    if [ $# != 0 ] && ! echo " $* " | grep -q " tests/test_$name.py "; then continue; fi
    failed=$((failed + 1))
    {complaint}
done
[ $failed = 0 ] || {{ {summary}; exit 1; }}
"""
OUTPUTS = {
    "files": (
        'echo "$file:1: error: Broken  [misc]"',
        'echo "Found $failed errors in $failed files (checked 9 source files)"',
    ),
    "tests": (
        'echo "FAILED tests/test_$name.py::test_it - assert 0"',
        'echo "$failed failed, 9 passed in 1.00s"',
    ),
    "nothing": (":", "echo Something is wrong"),
}


def run_job(files, items, flags):
    """Returns the commands that the queue ran, how many items merged, and CPU and wall seconds."""

    def script(request):
        server.requests.clear()  # it would keep every body
        return run_own_command(request)

    with tempfile.TemporaryDirectory() as root, ModelServer(script) as server:
        place = Place(root)
        make_default(server, place.home, settings={"defaultMaxCost": 0})
        commit(place, files)
        place.write(place.root / "home/.gitconfig", "[user]\nname = Me\nemail = me@localhost\n")
        before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
        process = place.start("subagents", *job_arguments(place, items), *flags)
        _, errors = process.communicate()
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        assert process.returncode == 0, errors
        lines = (place.root / "out.jsonl").read_text().splitlines()
        merged = sum(json.loads(line)["merged"] for line in lines)
        cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return checks_run(place), merged, cpu, time.monotonic() - began


def count_runs(count, seconds, output):
    items = []
    for n in range(count):
        write, again = f"sleep {seconds}; echo new > src/m{n}.py", "true"
        if n % 20 == 7:
            write, again = f"{write}; echo broken >> src/m{n}.py", write
        elif n % 10 == 3:
            write, again = (
                f"{write}; echo {n} >> shared",
                f"sleep {seconds}; sed -i '/^[<=>]/d' shared",
            )
        items.append(item(f"src/m{n}.py", write, again))
    complaint, summary = OUTPUTS[output]
    suite = SUITE.format(seconds=5 * seconds, complaint=complaint, summary=summary)
    files = {f"src/m{n}.py": "old\n" for n in range(count)} | {"shared": "", "suite": suite}
    check = "sh suite {failed}" if output == "tests" else "sh suite"
    commands, merged, cpu, wall = run_job(files, items, ["--merge", "--merge-check", check])
    full = sum(command.strip() == "sh suite" for command in commands)
    print(
        f"{output}: {full} full runs, {len(commands) - full} narrow; {merged} of {count} merged; "
        f"{cpu:.0f} CPU s, {wall:.0f} s"
    )


def measure_cpu(count, branch):
    files = {f"src/{n // 100}/m{n}.py": "old\n" for n in range(count)}
    items = [item(path, f"echo new > {path}") for path in files]
    target = ["--branch", "work"] if branch else ["--merge"]
    commands, merged, cpu, _ = run_job(files, items, [*target, "--merge-check", "true"])
    each = 1000 * cpu / count
    print(
        f"{count} items: {merged} merged, {len(commands)} runs; {cpu:.1f} CPU s, {each:.0f} ms each"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["runs", "cpu"])
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--items", type=int, default=200)
    parser.add_argument("--item-seconds", type=float, default=1)
    parser.add_argument("--branch", action="store_true")
    args = parser.parse_intermixed_args()
    if args.what == "runs":
        for output in args.cases or OUTPUTS:
            count_runs(args.items, args.item_seconds, output)
    else:
        for count in args.cases or (400, 4000):
            measure_cpu(int(count), args.branch)


if __name__ == "__main__":
    main()
