"""One GPU as NVML sees it: who it is, what it reads now, and whether it is up."""

import contextlib
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pynvml as nvml

from exporter.gpu.nvml import errors, gpm, mig, processes
from exporter.gpu.nvml.messages import Measurement
from exporter.gpu.nvml.plan import QueryPlan
from exporter.gpu.nvml.probes import SLOW, Handle, Key
from exporter.gpu.nvml.xids import XidListener
from exporter.gpu.readings import LOST, NEEDS_RESET, UNKNOWN_ERROR, Gpu, Options, bus_id, unnamed, uuid_label
from exporter.gpu.smi import cells

_PROBLEMS = {
    nvml.NVML_ERROR_GPU_IS_LOST: LOST,
    nvml.NVML_ERROR_RESET_REQUIRED: NEEDS_RESET,
    nvml.NVML_ERROR_UNKNOWN: UNKNOWN_ERROR,
}
_MIG_MODE = ("mig.mode.current", "mig.mode.pending")


@dataclass(frozen=True)
class Driver:
    version: str
    cuda_version: str
    gpu_count: int

    @property
    def branch(self) -> int:
        major = self.version.partition(".")[0]
        return int(major) if major.isdecimal() else 0

    @property
    def release(self) -> int:
        minor = self.version.partition(".")[2].partition(".")[0]
        return int(minor) if minor.isdecimal() else 0


class Device:
    def __init__(self, index: int, driver: Driver, options: Options, xids: XidListener) -> None:
        self.index = index
        self.opened = False
        self.opened_at = 0.0
        self._driver, self._options, self._xids = driver, options, xids
        self._name = unnamed(index, "")
        self._attached: _Attached | None = None

    def read(self) -> tuple[Gpu, int]:
        """The GPU, and the return code that explains its problem."""
        measurement, code = self.measure()
        return measurement.whole(), code

    def measure(self) -> tuple[Measurement, int]:
        was_attached = self._attached is not None
        try:
            if not self._attached:
                handle = nvml.nvmlDeviceGetHandleByIndex(self.index)
                if not self.opened:
                    self.opened, self.opened_at = True, time.monotonic()
                identity = _identify(handle, self.index, self._driver)
                self._name = Gpu(identity.uuid, identity.pci_bus_id)
                self._xids.watch(handle, identity.uuid)
                self._attached = _Attached(handle, identity, self._driver, self._options)
            found, code = self._attached.measure()
        except nvml.NVMLError as error:
            found, code = Measurement(self._name, {}, {}), error.value
        if not code:
            return found, 0
        if self._attached:  # what a failing GPU calls unsupported may work again once it is repaired
            self._attached.close()
            self._attached = None
        if was_attached:  # so that nothing remembered is served as a failing GPU's answer
            return self.measure()
        problem = _PROBLEMS.get(code) or f"gives {errors.explain(nvml.NVMLError(code))}"
        return found._replace(gpu=replace(found.gpu, problem=problem)), code


class _Attached:
    """What is kept about a GPU for as long as it stays healthy."""

    def __init__(self, handle: Handle, identity: Gpu, driver: Driver, options: Options) -> None:
        self._handle, self._options = handle, options
        head_start = SLOW * int(identity.info["index"]) / driver.gpu_count
        self._new_plan = partial(QueryPlan, handle, driver.branch, options, driver.release, head_start)
        self._plan: QueryPlan | None = None
        self._planned_for: object = None
        self._mig_capable = True
        self._mig_headers = [header if options.selection.wants(header) else None for header in _MIG_MODE]
        self._mig = mig.Instances(handle)
        self._activity = gpm.Sampler(partial(nvml.nvmlGpmSampleGet, handle), gpm.WHOLE_GPU)
        texts = {**identity.info, "count": str(driver.gpu_count)}
        constants = {
            header: value
            for header in ("index", "count", "compute_cap", "driver_version")
            if options.selection.wants(header) and (value := cells.value(header, texts[header])) is not None
        }
        self._gpu = replace(identity, fields=constants)

    def measure(self) -> tuple[Measurement, int]:
        mig_mode = self._mig_mode()
        in_mig_mode = bool(mig_mode and mig_mode[0])
        activity = self._mig.read() if in_mig_mode else self._activity.read()

        # MIG takes some values away, and gives them back.
        layout = self._mig.layout if in_mig_mode else None
        if not self._plan or self._plan.lacks_links() or layout != self._planned_for:
            self._plan, self._planned_for = self._new_plan(), layout
        values, failures = self._plan.read_live()
        code = _verdict(values, failures, self._plan.vital) if failures else 0
        for series, mean in activity.items():
            values.setdefault(series, mean)  # PCIe throughput that was sampled on request outranks the mean
        for header, mode in zip(self._mig_headers, mig_mode):  # noqa: B905
            if header:
                values[header] = mode
        running = processes.read(self._handle) if self._options.compute_apps else None
        return Measurement(self._gpu, self._plan.kept, values, running, self._plan.batch_error), code

    def close(self) -> None:
        with contextlib.suppress(nvml.NVMLError):
            self._activity.close()
            self._mig.close()

    def _mig_mode(self) -> list[int]:
        if self._mig_capable:
            try:
                return list(nvml.nvmlDeviceGetMigMode(self._handle))
            except nvml.NVMLError as error:
                self._mig_capable = error.value not in errors.UNSUPPORTED
        return []


def _verdict(values: dict[Key, float], failures: dict[Key, int], vital: Sequence[Key]) -> int:
    if nvml.NVML_ERROR_RESET_REQUIRED in failures.values():
        return int(nvml.NVML_ERROR_RESET_REQUIRED)
    if not values.keys().isdisjoint(vital):
        return 0
    return next((failures[key] for key in vital if key in failures and failures[key] not in errors.UNSUPPORTED), 0)


def _identify(handle: Handle, index: int, driver: Driver) -> Gpu:
    uuid = nvml.nvmlDeviceGetUUID(handle)
    pci = nvml.nvmlDeviceGetPciInfo(handle)
    address = bus_id(pci.busId)
    minor = _cell(nvml.nvmlDeviceGetMinorNumber, handle)
    info = {
        "uuid": uuid,
        "name": _cell(nvml.nvmlDeviceGetName, handle),
        "driver_model.current": "[N/A]",  # a matter of Windows
        "driver_model.pending": "[N/A]",
        "vbios_version": _cell(nvml.nvmlDeviceGetVbiosVersion, handle),
        "driver_version": driver.version,
        "pci.bus_id": address,
        "serial": _cell(nvml.nvmlDeviceGetSerial, handle),
        "compute_cap": _cell(lambda h: "{}.{}".format(*nvml.nvmlDeviceGetCudaComputeCapability(h)), handle),
        "pci.sub_device_id": f"0x{pci.pciSubSystemId:08X}",
        "index": str(index),
        "cuda_version": driver.cuda_version,
    }
    return Gpu(uuid_label(uuid), address, info=info, minor=int(minor) if minor.isdecimal() else None)


def _cell(call: Callable[[Handle], Any], handle: Handle) -> str:
    """The text, or the placeholder that nvidia-smi prints in its place."""
    try:
        return str(call(handle))
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
    except nvml.NVMLError as error:
        if error.value in errors.UNREACHABLE:
            raise
        if error.value == nvml.NVML_ERROR_NO_PERMISSION:
            return "[Insufficient Permissions]"
        return "[N/A]" if error.value in errors.UNSUPPORTED else f"[{error}]"
