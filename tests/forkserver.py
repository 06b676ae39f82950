"""Starts the exporter as a fork of a process that has already imported it.

Importing takes most of the second that a start costs, and the quick tests start it over a hundred times. The fork runs
the command's own `main`, with its own flags, environment and signals. Benchmarks, and tests that pass an option to
Popen, start the installed program.
"""

import atexit
import functools
import json
import os
import signal
import subprocess
import sys
import time


class Forked:
    """The part of Popen that the tests use."""

    def __init__(self, argv, env, log_path):
        self.returncode = None
        self.pid = _ask(argv=argv, env=env, log=log_path)

    def poll(self):
        if self.returncode is None:
            self.returncode = _ask(poll=self.pid)
        return self.returncode

    def wait(self, timeout):
        deadline = time.monotonic() + timeout
        while self.poll() is None:
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired("nvidia-gpu-exporter", timeout)
            time.sleep(0.01)
        return self.returncode

    def terminate(self):
        self._send(signal.SIGTERM)

    def kill(self):
        self._send(signal.SIGKILL)

    def _send(self, number):
        if self.poll() is None:  # until it has been reaped, its id cannot be another process's
            os.kill(self.pid, number)


@functools.cache
def _server():
    server = subprocess.Popen(
        [sys.executable, "-P", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    atexit.register(server.communicate)
    return server


def _ask(**request):
    print(json.dumps(request), file=_server().stdin, flush=True)
    return json.loads(_server().stdout.readline())


def _answer_until_forked():
    """Return the request in a new child, or None in the server once the tests have ended."""
    for request in map(json.loads, sys.stdin):
        if "poll" in request:
            pid, status = os.waitpid(request["poll"], os.WNOHANG)
            answer = os.waitstatus_to_exitcode(status) if pid else None
        elif (answer := os.fork()) == 0:
            return request
        print(json.dumps(answer), flush=True)
    return None


def _main():
    import exporter.__main__
    import exporter.commands.serve

    request = _answer_until_forked()
    if request is None:
        return 0
    nothing = os.open(os.devnull, os.O_RDWR)
    os.dup2(nothing, 0)
    os.dup2(nothing, 1)
    os.dup2(os.open(request["log"], os.O_WRONLY | os.O_APPEND), 2)
    os.environ.clear()
    os.environ.update(request["env"])
    sys.argv = request["argv"]
    return exporter.__main__.main()


if __name__ == "__main__":
    sys.exit(_main())
