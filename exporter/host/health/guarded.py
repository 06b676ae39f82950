"""Reads the sysfs files that a device's firmware answers.

Such a read can hang in the kernel, where no signal ends it. On a restricted function it fails instead, and writes an
error to the kernel log each time. So a child process makes these reads, one after the other, and reports each as it
ends. If the reports stop, the next file is the one that hangs: the child is abandoned, and another takes over the other
devices. This process then never again asks a device that hung, or a directory that refused, until the kernel has
registered the device anew. A copied tree has no firmware behind it, and is read directly.
"""

import os
import select
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import field

from exporter import process
from exporter.frozen import frozen
from exporter.host.health import sysfs
from exporter.host.root import Root, UnreadableError

FILE_SECONDS = 5.0
_START_SECONDS = 20.0
_TOTAL_SECONDS = 30.0
_LONGEST_FILE = 32768  # a device's VPD
_FAILS_QUIETLY = ("rate",)  # while a port is down. The kernel has its answer by then, and logs nothing

# Each argument is a directory and its files. One line answers for each file: =HEX, - if it is absent, or !REASON.
_CHILD = f"""
import posix as os, sys  # built in, and so quicker to import
os.write(1, b"ready\\n")
for request in sys.argv[1:]:
    folder, _, names = request.rpartition("/")
    refusal = ""
    for name in names.split():
        try:
            if not refusal:
                file = os.open(folder + "/" + name, os.O_RDONLY | os.O_NOFOLLOW)
                line = "=" + os.read(file, {_LONGEST_FILE}).hex()
                os.close(file)
        except FileNotFoundError:
            line = "-"
        except OSError as error:
            line = refusal = "!" + error.strerror
        os.write(1, line.encode() + b"\\n")
"""


@frozen
class Request:
    device: tuple[str, int]  # its name, and the inode of its entry, which changes when it is registered anew
    folder: str
    names: tuple[str, ...]


@frozen
class Answer:
    values: dict[str, str] = field(default_factory=dict)  # without the files that are absent
    problem: str = ""
    refused: bool = False  # the problem is that the kernel returned an error


_hung: dict[tuple[str, tuple[str, int]], Answer] = {}  # by root and device
_refused: dict[tuple[str, Request], Answer] = {}
_abandoned: list[process.Child] = []


def is_live(root: Root) -> bool:
    return os.path.ismount(root.locate("/sys"))


def read(root: Root, requests: Sequence[Request]) -> dict[Request, Answer]:
    if not requests or not is_live(root):
        return {request: _read_copy(root, request) for request in requests}
    _abandoned[:] = [child for child in _abandoned if not process.gone(child)]
    answers: dict[Request, Answer] = {}
    deadline = time.monotonic() + _TOTAL_SECONDS
    while True:
        for request in requests:
            if earlier := _refused.get((str(root.path), request)) or _hung.get((str(root.path), request.device)):
                answers.setdefault(request, earlier)
        waiting = [request for request in requests if request not in answers]
        if not waiting or time.monotonic() > deadline:
            return answers | dict.fromkeys(waiting, Answer(problem="other devices took too long to answer"))
        answers |= _read_in_a_child(root, waiting)


def _read_copy(root: Root, request: Request) -> Answer:
    try:
        contents = {name: sysfs.content(root, f"{request.folder}/{name}", _LONGEST_FILE) for name in request.names}
    except UnreadableError as error:
        return Answer(problem=str(error))
    return Answer({name: content for name, content in contents.items() if content is not None})


def _read_in_a_child(root: Root, requests: Sequence[Request]) -> dict[Request, Answer]:
    """Return the answers up to the first device that hangs."""
    lines = _run([f"{root.locate(request.folder)}/{' '.join(request.names)}" for request in requests])
    answers = {}
    for request in requests:
        own, lines = lines[: len(request.names)], lines[len(request.names) :]
        if len(own) < len(request.names):
            problem = f"{request.folder}/{request.names[len(own)]} does not answer, so the device is left alone"
            _hung[str(root.path), request.device] = Answer(problem=problem)
            break
        answers[request] = _answer(request, own)
        if answers[request].refused:
            _refused[str(root.path), request] = answers[request]
    return answers


def _answer(request: Request, lines: list[str]) -> Answer:
    values = {}
    for name, line in zip(request.names, lines, strict=True):
        if line.startswith("="):
            values[name] = bytes.fromhex(line[1:]).decode(errors="replace").strip()
        elif line.startswith("!") and name not in _FAILS_QUIETLY:
            return Answer(problem=f"{request.folder}/{name} cannot be read: {line[1:]}", refused=True)
    return Answer(values)


def _run(arguments: list[str]) -> list[str]:
    """Return the child's lines until it ends or falls silent."""
    argv = [sys.executable, "-I", "-S", "-c", _CHILD, *arguments]
    try:
        child = subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
        )
    except OSError as error:
        raise UnreadableError(f"the reader of sysfs cannot start: {error.strerror}") from None
    assert child.stdout
    output, pipe = b"", select.poll()
    pipe.register(child.stdout, select.POLLIN)
    while pipe.poll(1000 * (FILE_SECONDS if output else _START_SECONDS)):
        chunk = os.read(child.stdout.fileno(), 1 << 16)
        if not chunk:
            child.stdout.close()
            if child.wait():  # killed from outside, which is no device's fault
                raise UnreadableError(f"the reader of sysfs ended with status {child.returncode}")
            break
        output += chunk
    else:
        process.kill(child)
        _abandoned.append(child)
    if not output:
        raise UnreadableError("the reader of sysfs did not start in time")
    return output.decode().split("\n")[1:-1]
