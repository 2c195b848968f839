"""Children that search, read, edit and run commands in a real repository, beside Pi. Linux only.

    python -m integration.benchmarks.real_work FOLDER --peers DIR [--copies overlay] -n 1 50

FOLDER gets the project and each system's home, and can be used again. It needs uv, openssl and
ripgrep. docs/performance.md has the method.
"""

import argparse
import shlex
import statistics
import subprocess
import sys
from pathlib import Path

from integration.benchmarks import real_project
from integration.benchmarks.fanout import OFFLINE, model_server
from integration.benchmarks.fanout_server import parent_prompt
from integration.benchmarks.processes import allow_many_files, measure
from integration.benchmarks.systems import Launch, prepare_pi, write_json

SYSTEMS = ("coordinator", "pi-tintinweb", "commands")
"""`commands` runs the children's searches and shell commands with no agent."""
MODEL = "anthropic/claude-sonnet-4-6"
"""Only its name and its price are used. The loopback server answers in its place."""
SYSTEM_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")


def make_certificate(folder):
    """Write the server's certificate and key, and a bundle of it with the system's certificates."""
    names = ["-subj", "/CN=bench", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", folder / "key.pem", "-out", folder / "cert.pem"]
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "1"]
    subprocess.run([*request, *names, *files], check=True, capture_output=True)
    bundle = SYSTEM_CERTIFICATES.read_text() + (folder / "cert.pem").read_text()
    (folder / "bundle.pem").write_text(bundle)


def commands_alone(children):
    lines = []
    for calls in children:
        for tool, arguments in calls:
            if tool == "bash":
                lines.append(arguments["command"])
            elif tool == "grep":
                place = arguments.get("path", ".")
                lines.append(shlex.join(["rg", "-n", arguments["pattern"], place]))
    lines.append(f"echo 'DONE {len(children)};'")
    return Launch(["bash", "-c", "\n".join(lines)], {})


def prepare(system, children, url, config, args):
    """Write the system's configuration, and say how to start it."""
    count = len(children)
    if system == "commands":
        return commands_alone(children)
    if system == "coordinator":
        subagents = {"maxActive": count, "namespaces": args.copies != "real"}
        write_json(config / "settings.json", {"subagents": subagents, "defaultMaxCost": 0})
        env = {"COORDINATOR_HOME": str(config), "SSL_CERT_FILE": str(args.folder / "bundle.pem")}
        return Launch([args.coordinator, "-p", parent_prompt(count), "--model", MODEL], env)
    write_json(config / "models.json", {"providers": {"anthropic": {"baseUrl": url}}})
    project, tools = args.folder / "project", "read, grep, edit, bash"
    launch = prepare_pi(system, count, config, project, args.peers, MODEL, tools)
    launch.env["NODE_EXTRA_CA_CERTS"] = str(args.folder / "cert.pem")
    return launch


def run(system, children, args):
    """One run's CPU seconds, wall seconds and peak MB."""
    folder = args.folder
    project, home = folder / "project", folder / f"home-{system}"
    (home / "tmp").mkdir(parents=True, exist_ok=True)
    real_project.restore(project)
    start = {"isolation": "worktree"} if args.copies else {}
    plan = {"start": start, "calls": children, "expected": real_project.EXPECTED}
    write_json(folder / "plan.json", plan)
    tls = ["--tls", folder / "cert.pem", folder / "key.pem"]
    with model_server("slow", "--plan", folder / "plan.json", *tls) as port:
        url = f"https://127.0.0.1:{port}"
        launch = prepare(system, children, url, home / "config", args)
        env = {"HOME": str(home), "TMPDIR": str(home / "tmp"), "LANG": "C.UTF-8", **OFFLINE}
        env |= {"ANTHROPIC_API_KEY": "dummy-key-123456", "ANTHROPIC_BASE_URL": url, **launch.env}
        env["PATH"] = f"{args.peers / 'node/bin'}:/usr/bin:/bin"
        done = measure(launch.command, timeout=300, linger=20, cwd=project, env=env)
    if f"DONE {len(children)};" not in done.output:
        sys.exit(f"{system} failed at N={len(children)}: {done.output[-300:]} {done.errors[-300:]}")
    return done.cpu, done.wall, done.peak_mb


def compare(children, args):
    # In rounds, so that a slow moment of the machine is shared.
    runs = {system: [] for system in args.systems}
    for _ in range(args.repeat):
        for system in args.systems:
            runs[system].append(run(system, children, args))
    for system in args.systems:
        cpu, wall, peak = map(statistics.median, zip(*runs[system], strict=True))
        print(f"{system:<14}{len(children):>6}{cpu:>8.2f}{wall:>8.1f}{peak:>8.0f}", flush=True)


def parse_args():
    def absolute(path):
        return Path(path).absolute()

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=absolute, metavar="FOLDER")
    parser.add_argument("--peers", type=absolute, required=True, help="filled by install_peers.sh")
    parser.add_argument("-n", type=int, nargs="+", default=[1, 50], help="numbers of children")
    parser.add_argument("--repeat", type=int, default=3, help="the table shows the medians")
    parser.add_argument("--copies", choices=["overlay", "real"], help="use private copies")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=SYSTEMS)
    parser.add_argument(
        "--coordinator",
        type=absolute,
        default=Path(sys.executable).with_name("coordinator"),
        help="that command, in another environment",
    )
    return parser.parse_args()


def main():
    args = parse_args()
    allow_many_files()
    project = args.folder / "project"
    if not (project / ".git").exists():
        real_project.make_project(project, args.peers / "pi/node_modules")
    make_certificate(args.folder)
    real_project.restore(project)
    children = real_project.calls_of_children(project, max(args.n))
    print(f"{'system':<14}{'n':>6}{'cpu_s':>8}{'wall_s':>8}{'rss_mb':>8}")
    for count in args.n:
        for system in args.systems:
            run(system, children[:count], args)  # unmeasured, so that each system's caches are warm
        compare(children[:count], args)


if __name__ == "__main__":
    main()
