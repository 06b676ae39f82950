"""Asks the BMC for its fans and power supplies, with ipmitool. It sends no command that changes anything.

A BMC can take a minute to answer, so a thread of its own asks it, and the checks use the latest answer.
"""

import contextlib
import math
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from exporter import process
from exporter.host.facts import Unknown, attempt
from exporter.host.facts.health import Sensor
from exporter.host.root import UnreadableError

Kind = Literal["fan", "power_supply"]

_TYPES: dict[str, Kind] = {"Fan": "fan", "Power Supply": "power_supply", "Power Unit": "power_supply"}
_COMMAND_SECONDS = 60.0
_PAUSE_SECONDS = 100.0
_FRESH_SECONDS = 600.0
_LIST_SECONDS = 3600.0  # how long the saved list of sensors is used. A firmware update can renumber them
# A sensor without thresholds has the status "ok" whatever it reports. Only these words, in its last column, tell.
_FAILED = re.compile(
    r"Failure detected|AC lost|AC out-of-range|Config Error|Transition to (?:Critical|Non-recoverable)"
    r"|Insufficient Resources"
)
_WARNING = re.compile(
    r"Predictive [Ff]ailure(?! Deasserted)|Redundancy (?:Lost|Degraded)|Non-Redundant|Transition to (?:Non-c|Degraded)"
)


def parse(output: str, kind: Kind) -> list[Sensor]:
    """Read the table of `ipmitool sdr type`. A sensor with no reading is an empty bay or header, and is left out."""
    sensors = []
    for line in output.splitlines():
        cells = [cell.strip() for cell in line.rsplit("|", 4)]
        if len(cells) != 5:
            continue
        name, _, status, _, reading = cells
        if status.endswith(("cr", "nr")) or _FAILED.search(reading):
            sensors.append(Sensor(name, kind, "failed", reading))
        elif status.endswith("nc") or _WARNING.search(reading):
            sensors.append(Sensor(name, kind, "warning", reading))
        elif status == "ok":
            sensors.append(Sensor(name, kind))
    return sensors


class Poller:
    def __init__(self, command: tuple[str, ...]) -> None:
        self._command = command
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._latest: tuple[tuple[Sensor, ...] | Unknown, float] = (Unknown("the BMC has not answered yet"), math.inf)
        self._due = -math.inf
        self._sensor_list: tuple[bytes, float] = (b"", -math.inf)

    def read(self, *, wait: bool) -> tuple[Sensor, ...] | Unknown:
        """Return the latest answer, and ask again if that is due. With `wait`, wait for one if it is stale."""
        with self._lock:
            if time.monotonic() >= self._due and not (self._thread and self._thread.is_alive()):
                self._thread = threading.Thread(target=self._poll, name="bmc", daemon=True)
                self._thread.start()
        if wait and self._thread and not 0 <= time.monotonic() - self._latest[1] < _FRESH_SECONDS:
            self._thread.join()  # each of its commands has a deadline
        sensors, taken = self._latest
        return sensors if time.monotonic() - taken < _FRESH_SECONDS else Unknown("the BMC has not answered lately")

    def _poll(self) -> None:
        began = time.monotonic()
        sensors = attempt(self._ask)
        ended = time.monotonic()
        self._latest = (sensors, ended)
        self._due = ended + max(_PAUSE_SECONDS, 2 * (ended - began))  # a slow BMC has other work to do

    def _ask(self) -> tuple[Sensor, ...]:
        sensors: dict[tuple[Kind, str], Sensor] = {}
        with self._saved_list() as flags:
            for name, kind in _TYPES.items():
                for sensor in parse(self._run(*flags, "sdr", "type", name), kind):
                    label, count = sensor.name, 1
                    while (kind, label) in sensors:  # Dell calls each power supply's sensor "Status"
                        count += 1
                        label = f"{sensor.name} #{count}"
                    sensors[kind, label] = Sensor(label, kind, sensor.state, sensor.reading)
        return tuple(sensors.values())

    @contextlib.contextmanager
    def _saved_list(self) -> Iterator[tuple[str, ...]]:
        """Yield the flags that spare the BMC listing its sensors for each command, or none if no file can be kept."""
        with contextlib.ExitStack() as stack:
            try:
                path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nvidia-gpu-exporter-"))) / "sdr"
                if time.monotonic() - self._sensor_list[1] > _LIST_SECONDS:
                    self._sensor_list = (b"", time.monotonic())
                    self._run("sdr", "dump", str(path))
                    self._sensor_list = (path.read_bytes(), time.monotonic())
                else:
                    path.write_bytes(self._sensor_list[0])
                flags: tuple[str, ...] = ("-S", str(path)) if self._sensor_list[0] else ()
            except (OSError, UnreadableError):
                flags = ()
            yield flags

    def _run(self, *arguments: str) -> str:
        outcome = process.run([*self._command, *arguments], _COMMAND_SECONDS)
        if outcome.code:
            reason = outcome.error or outcome.stderr.strip().partition("\n")[0] or f"exit status {outcome.code}"
            raise UnreadableError(f"ipmitool cannot read the BMC: {reason}")
        return outcome.stdout


@cache
def poller(command: tuple[str, ...]) -> Poller:
    """Return this process's one poller for the command, so that repeated looks do not each ask the BMC."""
    return Poller(command)
