"""Starts a worker in place of Ray's setup_worker.py, which imports all of Ray only to call exec.

That import is half of a worker's start. This takes the case of an environment that only sets
variables, and hands any other to Ray's script. The raylet knows the script by its name's end.
"""

import argparse
import importlib.util
import json
import os
import shlex
import sys


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--serialized-runtime-env-context", dest="context")
    parser.add_argument("--language")
    known, worker = parser.parse_known_args()
    context = json.loads(known.context or "{}")
    variables = context.pop("env_vars", None) or {}
    python = context.pop("py_executable", None) or sys.executable
    is_plain = not any(context.values()) and not any("${" in text for text in variables.values())
    if not (is_plain and known.language == "PYTHON" and sys.platform == "linux"):
        ray = importlib.util.find_spec("ray")
        assert ray and ray.origin
        script = ray.origin.removesuffix("__init__.py") + "_private/workers/setup_worker.py"
        os.execv(sys.executable, [sys.executable, script, *sys.argv[1:]])
    for name, text in variables.items():
        os.environ[name] = os.path.expandvars(text)
    # Through bash, as Ray does: `python` may be a whole command, and `exec` is our function.
    os.execvp("bash", ["bash", "-c", f"exec {python} {shlex.join(worker)}"])


if __name__ == "__main__":
    main()
