"""Other libraries, each installed from PyPI into a virtual environment of its own under benchmarks/.peers."""

import json
import subprocess
import sys
import venv
from pathlib import Path

HERE = Path(__file__).parent
# A peer that is to play a task needs Surefoot beside it.
WITH_TASKS = ["--constraint", "constraints.txt", "--editable", ".", "control"]
PEERS = {
    "sb3": ["torch==2.13.0", "sb3-contrib==2.9.0", "gymnasium[mujoco]", *WITH_TASKS],
    "sbx": ["sbx-rl==0.28.0", "torch==2.13.0", "jax==0.10.2", "gymnasium[mujoco]"],
    "do-mpc": ["do-mpc>=5", *WITH_TASKS],
    "rejax": ["rejax==0.1.3", "gymnax<1", "jax==0.10.2"],
}


def python_of(library):
    if library == "surefoot":
        return sys.executable
    home = HERE / ".peers" / library
    python = home / "bin" / "python"
    stamp = home / "installed.txt"
    if not stamp.exists() or stamp.read_text().split() != PEERS[library]:
        venv.create(home, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEERS[library]], check=True, cwd=HERE.parent)
        stamp.write_text(" ".join(PEERS[library]))
    return python


def result_of(library, script, *arguments):
    """The JSON on the last line that a script prints, in that library's Python."""
    finished = subprocess.run([python_of(library), HERE / script, *map(str, arguments)], capture_output=True, text=True)
    if finished.returncode:
        raise RuntimeError(finished.stderr)
    return json.loads(finished.stdout.splitlines()[-1])


def run_under(library):
    """Start this script again in that library's Python, unless it is there already."""
    python = python_of(library)
    if Path(sys.prefix) != python.parent.parent:
        sys.exit(subprocess.run([python, *sys.argv]).returncode)
