"""Asks the user what a worker's `input()` or `getpass()` asks."""

import getpass
import json
import sys
import threading

from ipyray import session
from ipyray_runtime.protocol import gateway_pb2 as pb


def can_ask() -> bool:
    """Jupyter takes input only on the cell's own thread, and not when nbconvert runs it."""
    kernel = getattr(session.current().shell, "kernel", None)
    takes_input = sys.stdin is not None if kernel is None else getattr(kernel, "_allow_stdin", True)
    return bool(takes_input) and threading.current_thread() is threading.main_thread()


def answer(question: pb.Message, label: str) -> pb.Message:
    prompt, is_password = json.loads(question.body)
    prompt = f"[{label}] {prompt}" if label else prompt
    try:
        reply = [getpass.getpass(prompt) if is_password else input(prompt), ""]
    except (EOFError, OSError, NotImplementedError) as error:
        reply = ["", str(error) or "EOF when reading a line"]
    return pb.Message(part=question.part, topic=question.topic, body=json.dumps(reply).encode())
