"""A Debian machine with a kernel of its own, under qemu's software emulation.

qemu runs inside a lab host, and gives the guest no network card. Commands reach the guest through qemu's guest agent.
A boot is slow without hardware support, so it is done once: the cache keeps the booted machine's memory and disk, and
each test wakes a throwaway copy of them.
"""

import base64
import contextlib
import functools
import itertools
import json
import shlex
import socket
import subprocess
import time
from pathlib import Path

from tests.guard import SYSTEM_PATH
from tests.lab import process
from tests.lab.cache import cached
from tests.lab.host import Host
from tests.vm import disk

GPU = "0000:00:10"
TIMEOUT = 900  # for any one step; emulated code runs tens of times slower than native code

_AGENT_PORT, _MONITOR_PORT = 7001, 7002  # on the lab host's own loopback
_CONSOLE = "/run/console.log"
_MACHINE = f"""
    qemu-system-x86_64 -accel tcg -machine graphics=off -m 768 -nodefaults -nic none -no-reboot
    -display none -serial file:{_CONSOLE}
    -device edu,addr=10 -device ide-hd,drive=boot,bootindex=0 -device virtio-blk-pci,drive=root,bootindex=1
    -device virtio-serial-pci -device virtserialport,chardev=agent,name=org.qemu.guest_agent.0
    -chardev socket,id=agent,host=127.0.0.1,port={_AGENT_PORT},server=on,wait=off,nodelay=on
    -qmp tcp:127.0.0.1:{_MONITOR_PORT},server=on,wait=off
"""


class _Channel:
    """A connection to the guest agent or to qemu's monitor. Both speak JSON, one object to a line."""

    def __init__(self, host, port):
        with host.network():
            self._socket = process.wait_for("qemu to listen", lambda: socket.create_connection(("127.0.0.1", port)))
        self._received = b""
        self._ids = itertools.count()

    def close(self):
        self._socket.close()

    def ask(self, command, arguments=None, *, timeout=TIMEOUT):
        """Return the answer to a command. Events, and late answers to earlier commands, are passed over."""
        request = {"execute": command, "arguments": arguments or {}, "id": next(self._ids)}
        self._socket.settimeout(timeout)
        self._socket.sendall(json.dumps(request).encode() + b"\n")
        reply = self._read()
        while reply.get("id") != request["id"]:
            reply = self._read()
        assert "error" not in reply, f"{command} failed: {reply['error']}"
        return reply["return"]

    def _read(self):
        while b"\n" not in self._received:
            data = self._socket.recv(1 << 16)
            if not data:
                raise RuntimeError("qemu has stopped")
            self._received += data
        line, _, self._received = self._received.partition(b"\n")
        try:
            return json.loads(line)
        except ValueError:  # a reboot cut this answer short
            return {}


class Guest:
    """A guest whose disks are in the lab host's /vm. `cleanup` ends its qemu."""

    def __init__(self, host, log, cleanup):
        self._host, self._log, self._cleanup = host, log, cleanup
        cleanup.callback(self._print_output)

    def power_on(self, *options):
        drives = []
        for name in ("boot", "root"):
            drives += ["-drive", f"id={name},file=/vm/{name}.img,format=raw,if=none,cache=unsafe"]
        qemu = self._host.serving(*_MACHINE.split(), *drives, *options, log=self._log)
        self._qemu = self._cleanup.enter_context(qemu)
        self._agent = self._cleanup.enter_context(contextlib.closing(_Channel(self._host, _AGENT_PORT)))

    def start(self, *argv, input=b""):
        """Start a command as root, and return its process id without waiting."""
        path, *arguments = map(str, argv)
        request = {
            "path": path,
            "arg": arguments,
            "env": [f"PATH={':'.join(SYSTEM_PATH)}", "HOME=/root", "LC_ALL=C.UTF-8"],
            "input-data": base64.b64encode(input).decode(),
            "capture-output": True,
        }
        return self._agent.ask("guest-exec", request)["pid"]

    def run(self, *argv, check=True, input=b""):
        """Run a command as root, and return its exit status and its output as text."""
        result = self.wait(self.start(*argv, input=input), shlex.join(map(str, argv)))
        assert not (check and result.returncode), result
        return result

    def wait(self, pid, command):
        """Wait for a command that `start` began, and add it to the transcript, which pytest shows if the test fails."""
        started = time.monotonic()

        def ended():
            status = self._agent.ask("guest-exec-status", {"pid": pid})
            return status["exited"] and status

        status = process.wait_for(f"{command} to end", ended, TIMEOUT)
        stdout, stderr = (base64.b64decode(status.get(name, "")).decode() for name in ("out-data", "err-data"))
        code = -status["signal"] if "signal" in status else status["exitcode"]
        print(f"$ {command}\n{stdout}{stderr}[exit {code} after {time.monotonic() - started:.1f} s]", flush=True)
        return subprocess.CompletedProcess(command, code, stdout, stderr)

    def read(self, path):
        return self.run("cat", path).stdout.strip()

    def write(self, path, text):
        self.run("dd", f"of={path}", "status=none", input=text.encode())

    @property
    def boot_id(self):
        return self.read("/proc/sys/kernel/random/boot_id")

    @property
    def console(self):
        return (self._host.root / _CONSOLE.lstrip("/")).read_text(errors="replace")

    def wait_for_reboot(self):
        """Wait until the guest's kernel resets the machine, and see it through the firmware and GRUB.

        qemu exits at the reset, and a new one starts on the same disks. The old one would still hold its translations
        of Linux's code, and check them at every byte that GRUB writes over it, which takes longer than any time-out.
        """
        process.wait_for("the guest to reboot", lambda: self._qemu.poll() is not None, TIMEOUT)
        assert "reboot: Restarting system" in self.console
        self._print_output()
        self.power_on()
        self.wait_for_boot()

    def wait_for_boot(self):
        """Wait until the kernel has started, and systemd has started every unit."""
        process.wait_for("the kernel to start", lambda: disk.BOOT_GREETING in self.console, TIMEOUT)
        self.wait_for_agent()
        self.run("systemctl", "is-system-running", "--wait")

    def wait_for_agent(self):
        process.wait_for("the guest agent", lambda: self._agent.ask("guest-ping", timeout=5) == {}, TIMEOUT)

    def _print_output(self):
        print(f"qemu said:\n{self._log.read_text()}\nThe guest's console:\n{self.console}")


@contextlib.contextmanager
def running(log):
    """Wake a copy of the booted machine for the length of a `with` block. qemu's own messages go to `log`."""
    with _copy_of(_booted_machine(), log) as (_, guest):
        guest.power_on("-incoming", "exec:cat /original/memory")
        guest.wait_for_agent()
        guest.run("date", f"--set=@{time.time():.0f}")
        yield guest


@contextlib.contextmanager
def _copy_of(disks, log):
    with Host(disk.root(), shares={"/original": disks}) as host, contextlib.ExitStack() as cleanup:
        host.run("mkdir", "/vm")
        host.run("cp", "--sparse=always", "/original/boot.img", "/original/root.img", "/vm")
        yield host, Guest(host, log, cleanup)


@functools.cache
def _booted_machine():
    """Return a directory with the disks and the memory of a guest that has just booted."""
    disks = disk.disks()
    return cached("vm-booted", (disks, Path(__file__).read_bytes()), lambda directory: _boot_and_save(disks, directory))


def _boot_and_save(disks, directory):
    with _copy_of(disks, directory / "qemu.log") as (host, guest):
        guest.power_on()
        guest.wait_for_boot()
        guest.run("update-grub")
        guest.run("sync")
        _save_memory(host, "/vm/memory")
        disk.copy_out(host, ["/vm/boot.img", "/vm/root.img", "/vm/memory"], directory)


def _save_memory(host, path):
    """Write the machine's state to a file. qemu leaves the machine paused, so its disks still match that state."""
    with contextlib.closing(_Channel(host, _MONITOR_PORT)) as monitor:
        monitor.ask("qmp_capabilities")
        monitor.ask("migrate", {"uri": f"exec:cat >{path}"})
        process.wait_for(
            "qemu to save the machine", lambda: monitor.ask("query-migrate")["status"] == "completed", TIMEOUT
        )
