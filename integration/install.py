"""Installs the wheel, and the last commit by its git URL, and runs the demo elsewhere."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def demo_works(requirement, folder):
    subprocess.run([sys.executable, "-m", "venv", folder / "venv"], check=True)
    pip = [folder / "venv/bin/pip", "install", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "--constraint", ROOT / "constraints.txt", requirement], check=True)
    (folder / "project/src").mkdir(parents=True)
    (folder / "project/src/a.py").write_text("# TODO\n")
    done = subprocess.run(
        [folder / "venv/bin/coordinator", "--demo", "-p"],
        cwd=folder / "project",
        env={"PATH": os.environ["PATH"], "HOME": str(folder)},
        input="",
        stdout=subprocess.PIPE,
        text=True,
    )
    has_docs = any(folder.glob("venv/lib/*/site-packages/coordinator/docs/*.md"))
    return has_docs and "src 1 1 .py (1)" in " ".join(done.stdout.split())


def main():
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        build = [sys.executable, "-m", "build", "--wheel", "--outdir", root, ROOT]
        subprocess.run(build, check=True, stdout=subprocess.DEVNULL)
        sources = {"wheel": next(root.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}
        works = {kind: demo_works(source, root / kind) for kind, source in sources.items()}
    print(", ".join(f"{kind}: {'ok' if ok else 'FAILED'}" for kind, ok in works.items()))
    return int(not all(works.values()))


if __name__ == "__main__":
    sys.exit(main())
