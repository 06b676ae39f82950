"""The node's Slurm jobs, kept fresh by a background thread.

A thousand nodes that polled slurmctld would slow it down. So the jobs are found by their slurmstepd processes, and
slurmctld is asked only about one that is new. What it said holds while that job runs, also if slurmctld goes away.
"""

import contextlib
import logging
import os
import re
import shutil
import socket
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from exporter import config_file, process
from exporter.pods.claims import SLURM_RESOURCE, Claim, Container, Job
from exporter.pods.slurm import gres, lists

_log = logging.getLogger(__name__)

_GPUS_OF_A_TYPE = r"(?:^|,)gpu(?::([^:,(]+))?:([0-9]{1,3})(?=[(,]|$)"  # as in gpu:a100:4(S:0-1)
_SECONDS = 30
_PAUSE_AFTER_A_FAILURE = 30
# The first is where a slurmd without a config of its own keeps the controller's.
_CONFIG_DIRECTORIES = ("/run/slurm/conf", "/etc/slurm", "/etc/slurm-llnl", "/opt/slurm/etc", "/usr/local/etc")


class SlurmError(Exception):
    """Slurm did not answer, or its answer cannot be trusted."""


class JobWatcher:
    def __init__(
        self,
        node: str = "",
        interval: float = 5,
        root: Path = Path("/"),
        run: Callable[[Sequence[str], float], process.Outcome] = process.run,
    ) -> None:
        self._node, self._interval, self._root, self._run = node, interval, root, run
        self._jobs: dict[str, tuple[frozenset[int], frozenset[Claim]]] = {}
        self._claims: frozenset[Claim] | None = None
        self._quiet_until = 0.0
        self._stopping = threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._follow, name="slurm", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def claims(self) -> frozenset[Claim] | None:
        return self._claims

    def owners(self, pids: Collection[int]) -> Mapping[int, Container]:
        return {}

    def refresh(self) -> None:
        running = self._steps()
        # A job that is requeued keeps its id, and may come back with other GPUs. None of its steps outlasts that.
        kept = {job: held for job, (steps, held) in self._jobs.items() if not steps.isdisjoint(running.get(job, ()))}
        self._jobs = {job: (running[job], held) for job, held in kept.items()}
        claims: frozenset[Claim] = frozenset()
        for job in running:
            if job not in self._jobs and time.monotonic() >= self._quiet_until:
                try:
                    self._jobs[job] = running[job], self._ask_about(job)
                except (SlurmError, ValueError) as error:
                    self._quiet_until = time.monotonic() + _PAUSE_AFTER_A_FAILURE
                    _log.error("cannot tell a Slurm job's GPUs", extra={"job_id": job, "error": str(error)})
            claims |= self._jobs[job][1] if job in self._jobs else {_untold(job)}
        self._claims = self._claims if claims == self._claims else claims

    def _follow(self) -> None:
        while not self._stopping.is_set():
            try:
                self.refresh()
            except Exception:  # whatever it was, the old answer must not stay
                self._claims = None
                _log.exception("cannot list the Slurm jobs")
            self._stopping.wait(self._interval)

    def _steps(self) -> dict[str, frozenset[int]]:
        """Return the ids of each job's slurmstepd processes. Any user can take that name, but not root's uid."""
        found: dict[str, frozenset[int]] = {}
        for file in self._root.glob("proc/[0-9]*/comm"):
            with contextlib.suppress(OSError):  # it has just ended
                if file.read_bytes() != b"slurmstepd\n" or b"\nUid:\t0\t" not in file.with_name("status").read_bytes():
                    continue
                if match := re.match(rb"slurmstepd: \[([0-9]+)\.", file.with_name("cmdline").read_bytes()):
                    job = match[1].decode()
                    found[job] = found.get(job, frozenset()) | {int(file.parent.name)}
        return found

    def _ask_about(self, job_id: str) -> frozenset[Claim]:
        node = self._node = self._node or self._own_name()
        indexes = _indexes(self._ask("scontrol", "--details", "show", "job", job_id), job_id, node)
        if indexes is None:
            return frozenset({_untold(job_id)})
        if not indexes:
            return frozenset()
        # scontrol prints these beside text that the job's owner chooses, and squeue does not.
        listed = self._ask("squeue", "--noheader", "--all", "--states=all", f"--jobs={job_id}", "--format=%A|%u|%a|%P")
        rows = [line.split("|") for line in listed.splitlines() if line.startswith(f"{job_id}|")]
        if not rows:
            raise SlurmError("squeue does not list it")
        _, user, account, partition = rows[0]
        account = "" if account == "(null)" else account
        job, devices = Job(account or user, f"job-{job_id}", job_id, user, account, partition), self._devices(node)
        named = (devices[index] if index < len(devices) else f"index-{index}" for index in indexes)
        return frozenset(Claim(job, SLURM_RESOURCE, device) for device in named)

    def _devices(self, node: str) -> list[str]:
        resources = re.search(r"^ +Gres=(\S+)", self._ask("scontrol", "show", "node", node), re.M)
        groups = re.findall(_GPUS_OF_A_TYPE, resources[1] if resources else "")
        types = [name for name, count in groups for _ in range(int(count))]
        given = [str(Path(os.environ["SLURM_CONF"]).parent)] if os.environ.get("SLURM_CONF") else []
        for directory in (*given, *_CONFIG_DIRECTORIES):
            if (file := self._root / directory.lstrip("/") / "gres.conf").exists():
                return gres.devices(config_file.read_text(file), node, types)
        raise SlurmError("there is no gres.conf in the usual places; set SLURM_CONF")

    def _own_name(self) -> str:
        host = socket.gethostname().partition(".")[0]
        names = self._ask("scontrol", "show", "aliases", host).split()
        if len(names) > 1:
            raise SlurmError("this host is several nodes; name one with --slurm.node")
        return names[0] if names else host

    def _ask(self, program: str, *words: str) -> str:
        outcome = self._run([shutil.which(program, path="/opt/slurm/bin") or program, *words], _SECONDS)
        if outcome.code:
            raise SlurmError(outcome.error or f"{program} said: {(outcome.stderr + outcome.stdout).strip()[:200]}")
        return outcome.stdout


def _indexes(shown: str, job_id: str, node: str) -> list[int] | None:
    """Return the job's GPUs on this node, or None if its name or comment has a line that passes for another answer."""
    # The first task of an array is shown with all the others.
    records = [
        record for record in re.split(r"^(?=JobId=)", shown, flags=re.M) if record.startswith(f"JobId={job_id} ")
    ]
    lines = re.findall(r"^ +Nodes=(\S+) CPU_IDs=\S* Mem=\S+ GRES=(.*)$", "".join(records), re.M)
    try:
        (resources,) = (resources for nodes, resources in lines if node in lists.expand(nodes))
        ranges = re.findall(r"(?:^|,)gpu[^(,]*\(IDX:([0-9,-]+)\)", resources)
        return [int(index) for each in ranges for index in lists.expand(f"[{each}]")]
    except ValueError:
        return None


def _untold(job_id: str) -> Claim:
    """Return a claim that leads to no GPU, so that the metrics say that the attribution is incomplete."""
    return Claim(Job("", "", job_id, "", "", ""), SLURM_RESOURCE, f"job-{job_id}")
