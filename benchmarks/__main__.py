"""Runs a benchmark by its name, whichever folder holds it: python benchmarks NAME [OPTIONS...]"""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
SCRIPTS = {
    path.stem: path
    for path in sorted(HERE.glob("**/[!_]*.py"))
    if "argparse.ArgumentParser(" in path.read_text(encoding="utf-8")
}

if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in SCRIPTS:
        sys.exit(f"{__doc__}\n\nThe names are: {', '.join(SCRIPTS)}.")
    # The processes that a script starts need the shared modules too, so the path is a variable.
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, SCRIPTS[sys.argv[1]], *sys.argv[2:]]
    os.execve(sys.executable, command, os.environ | {"PYTHONPATH": path})
