"""The host's verdicts, versions and GPUs as metrics."""

from exporter.checks.report import Report
from exporter.gpu.readings import bus_id, uuid_label
from exporter.host import vendors
from exporter.host.facts import Pci, maybe
from exporter.host.facts.gpu_history import GpuEvent
from exporter.host.kernel import LogState
from exporter.metrics import guard, health, kernel
from exporter.metrics.text import Family


def families(report: Report) -> list[Family]:
    judged = [verdict for verdict in report.verdicts if verdict.status != "skip"]
    pci = _pci(report)
    gpus = [{"pci_bus_id": bus_id(gpu.address), **vendors.describe(gpu)} for gpu in (pci.compute if pci else ())]
    return [
        Family(
            "nvidia_host_check_failed",
            "Whether a host check fails. Absent when it does not apply, or cannot be told.",
            [({"check": verdict.name}, verdict.status == "fail") for verdict in judged if verdict.status != "unknown"],
        ),
        Family(
            "nvidia_host_check_unknown",
            "Whether a host check cannot be told. Absent when it does not apply.",
            [({"check": verdict.name}, verdict.status == "unknown") for verdict in judged],
        ),
        Family(
            "nvidia_host_check_warning",
            "Present while a host check passes with a warning.",
            [({"check": verdict.name}, 1) for verdict in judged if verdict.warning],
        ),
        Family(
            "nvidia_host_check_gpu",
            "Present for each GPU that a failing or warning host check names.",
            [({"check": verdict.name, "pci_bus_id": bus_id(gpu)}, 1) for verdict in judged for gpu in verdict.gpus],
        ),
        Family(
            "nvidia_host_component_info",
            "The version of each part of the GPU stack.",
            [({"component": name, "version": version}, 1) for name, version in report.components.items()],
        ),
        Family("nvidia_host_gpus", "NVIDIA compute GPUs on the PCI bus.", [({}, len(pci.gpus))] if pci else []),
        Family(
            "nvidia_host_gpu_info", "A compute GPU of any vendor, and its driver.", [(labels, 1) for labels in gpus]
        ),
        _repairs(report),
        *health.families(report),
        *guard.families(report),
    ]


def _repairs(report: Report) -> Family:
    history = maybe(report.facts.gpu_history) if report.facts else None
    events = {(each.address, each.run): each for each in history or () if each.counts}

    def labels(event: GpuEvent) -> dict[str, str]:
        uuid = uuid_label(event.uuid)
        return {"pci_bus_id": bus_id(event.address), "uuid": uuid, "serial": event.serial, "run": event.run}

    return Family(
        "nvidia_host_gpu_repair_timestamp_seconds",
        "When a GPU was reset or rebooted for a fault of its own. The latest 20 such repairs are shown.",
        [(labels(each), each.time) for each in list(events.values())[-20:]],
    )


def kernel_families(report: Report, log: LogState) -> list[Family]:
    """Apart from `families`, so that an Xid is served at the next scrape, and not after the next pass."""
    pci = _pci(report)
    return kernel.families(log, {gpu.address: "" for gpu in (pci.gpus if pci else ())})


def _pci(report: Report) -> Pci | None:
    return maybe(report.facts.pci) if report.facts else None
