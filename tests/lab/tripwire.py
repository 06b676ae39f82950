"""An audit hook that keeps a Python process from changing the machine that runs the tests.

It needs only the standard library, because tests/guard.py also gives it to Python children as their `sitecustomize`.
"""

import _thread
import json
import os
import sys

RULES_VARIABLE = "TEST_GUARD_RULES"

_WRITING = os.O_WRONLY | os.O_RDWR
_trusted_threads = set()


class Refused(BaseException):
    """Not an Exception, so that the code under test cannot take it for a failed command and carry on."""


class lifted:  # noqa: N801 (reads as `with lifted():`)
    """Lets this thread start a program unchecked. Only for the lab's entry points, which confine what they start."""

    def __enter__(self):
        _trusted_threads.add(_thread.get_ident())

    def __exit__(self, *_):
        _trusted_threads.discard(_thread.get_ident())


def _real(path):
    return os.path.realpath(os.fsdecode(path))


def _forbidden_program(rules, program, arguments, environment):
    """The guarded program that a command line would run, directly or through a wrapper such as `env` or `sh -c`."""
    program = os.fsdecode(program)
    if "/" not in program:
        on_path = (f"{directory}/{program}" for directory in os.get_exec_path(environment))
        program = next((path for path in on_path if os.access(path, os.X_OK)), "")
    words = [word.strip("'\";&|()") for argument in arguments for word in os.fsdecode(argument).split()]
    paths = [program, *(word for word in words if word.startswith("/"))]
    return next((path for path in paths if path and _real(path) in rules["programs"]), None)


def _offence(rules, event, args):
    if event == "open" and not isinstance(args[0], int) and args[2] & _WRITING:
        path = _real(args[0])
        if any(f"{path}/".startswith(f"{guarded}/") for guarded in rules["paths"]):
            return f"write to {path}"
        return None
    if event == "subprocess.Popen":
        program = _forbidden_program(rules, args[0], args[1], args[3])
    elif event in ("os.exec", "os.posix_spawn"):
        program = _forbidden_program(rules, args[0], args[1], args[2])
    elif event == "os.system":
        program = _forbidden_program(rules, "/bin/sh", args, None)
    else:
        return None
    return program and f"run {program}"


def arm(rules):
    """Refuse, for the life of this process, to run rules["programs"] or write under rules["paths"]."""

    def hook(event, args):
        if _thread.get_ident() not in _trusted_threads and (offence := _offence(rules, event, args)):
            with open(rules["log"], "a") as log:  # noqa: PTH123 (pathlib would slow every child's start)
                print(offence, file=log)
            raise Refused(f"a test tried to {offence} on this machine; use a stand-in, or a host from tests.lab")

    sys.addaudithook(hook)


if __name__ == "sitecustomize" and RULES_VARIABLE in os.environ:
    arm(json.loads(os.environ[RULES_VARIABLE]))
