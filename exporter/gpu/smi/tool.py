"""The nvidia-smi command, and what the installed one can be asked."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from exporter import process
from exporter.gpu.readings import Options
from exporter.gpu.smi import output
from exporter.gpu.smi.rows import warn_once
from exporter.process import Outcome

_log = logging.getLogger(__name__)

# What to ask for when a wrapper lets only queries through. Every driver since 450 has these.
_WITHOUT_HELP = """
    count fan.speed pstate compute_mode persistence_mode pcie.link.gen.current pcie.link.gen.max
    pcie.link.width.current pcie.link.width.max memory.total memory.used memory.free utilization.gpu
    utilization.memory temperature.gpu temperature.memory power.draw power.limit enforced.power.limit
    power.default_limit clocks.current.graphics clocks.current.sm clocks.current.memory clocks.current.video
    clocks.max.graphics clocks.max.sm clocks.max.memory clocks_throttle_reasons.active
    clocks_throttle_reasons.sw_power_cap clocks_throttle_reasons.hw_slowdown
    clocks_throttle_reasons.hw_thermal_slowdown clocks_throttle_reasons.hw_power_brake_slowdown
    clocks_throttle_reasons.sw_thermal_slowdown ecc.mode.current ecc.errors.corrected.volatile.total
    ecc.errors.corrected.aggregate.total ecc.errors.uncorrected.volatile.total ecc.errors.uncorrected.aggregate.total
    retired_pages.single_bit_ecc.count retired_pages.double_bit.count retired_pages.pending
"""
_REMAPPED_ROWS = tuple(f"remapped_rows.{name}" for name in ("correctable", "uncorrectable", "pending", "failure"))
_MAX_REJECTIONS = 20


@dataclass(frozen=True)
class _Offer:
    fields: Sequence[str]
    cuda_version: str = ""


class Tool:
    """Every query runs the command, and so may take `options.timeout`."""

    def __init__(self, command: Sequence[str], options: Options) -> None:
        self._command = tuple(command)
        self._selection = options.selection
        self._timeout = options.timeout + 0.1  # after the collection has given up, never before
        self._offer = _Offer(_WITHOUT_HELP.split())
        self._rejected: set[str] = set()
        self._closed = False
        self.discovered = False

    def close(self) -> None:
        self._closed = True
        process.kill_running()

    @property
    def cuda_version(self) -> str:
        return self._offer.cuda_version

    @property
    def remapped_rows_apart(self) -> list[str]:
        """Older drivers keep these out of `--query-gpu`, behind a switch of their own."""
        if not self.discovered or _REMAPPED_ROWS[0] in self._offer.fields:
            return []
        return [name for name in _REMAPPED_ROWS if self._selection.wants(name)]

    def discover(self) -> Outcome:
        """Learn the fields and the CUDA version. What cannot be learned stays as it was."""
        listing = self.run("--help-query-gpu")
        if listing.error:
            return listing
        fields = list(dict.fromkeys(output.field_names(listing.stdout).values()))
        if fields:
            self._offer = _Offer(fields, self.cuda_version)
            self._rejected = set()
            self.discovered = True
        version = self.run("--version")
        if version.code > 0:  # driver 535 and older have the version only at the head of a report
            version = self.run("-q", "-d", "COMPUTE", "-i", "0")
        self._offer = _Offer(self._offer.fields, output.cuda_version(version.stdout) or self.cuda_version)
        _log.debug("discovered fields", extra={"fields": len(fields), "cuda_version": self.cuda_version})
        return listing

    def query_gpu(self, index: int | None) -> Outcome:
        """One unknown field fails the whole query, so it is left out and the rest are asked for again."""
        for _ in range(_MAX_REJECTIONS):
            skipped = {*self._rejected, *self.remapped_rows_apart}
            fields = [name for name in self._selection.query(self._offer.fields) if name not in skipped]
            outcome = self._query("gpu", fields, index)
            rejected = output.rejected_field(outcome.stdout + outcome.stderr) if outcome.code else None
            if rejected is None or rejected not in fields:
                break
            self._rejected.add(rejected)
            warn_once("left out a field that nvidia-smi does not know", rejected)
        return outcome

    def query_processes(self, index: int | None) -> Outcome:
        return self._query("compute-apps", ["gpu_uuid", "pid", "process_name", "used_gpu_memory"], index)

    def query_processes_without_names(self, index: int | None) -> Outcome:
        return self._query("compute-apps", ["gpu_uuid", "pid", "used_gpu_memory"], index)

    def query_remapped_rows(self, index: int | None) -> Outcome:
        return self._query("remapped-rows", ["gpu_uuid", *self.remapped_rows_apart], index)

    def _query(self, subject: str, fields: Sequence[str], index: int | None) -> Outcome:
        which = () if index is None else ("-i", str(index))
        return self.run(f"--query-{subject}={','.join(fields)}", "--format=csv", *which)

    def run(self, *arguments: str) -> Outcome:
        if self._closed:
            return Outcome(process.NO_EXIT_CODE, error="the exporter is stopping")
        return process.run([*self._command, *arguments], self._timeout)
