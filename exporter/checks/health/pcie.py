"""Judges the PCIe links on the way to each GPU and NIC, and what GPUDirect needs."""

from collections.abc import Callable
from dataclasses import replace

from exporter.checks import causes
from exporter.checks.health.findings import Finding, conclude, health, logged, named, verdict_of
from exporter.checks.verdict import Verdict, counted, failed, passed, skipped, warned
from exporter.host import vendors, versions
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.health import ACTIVE, BusErrors, Link, LinkStatus
from exporter.host.health.pcie import CORRECTED_PER_MINUTE

_IDLE_SPEED = 2.5  # in GT/s
_MANY, _MANY_LINES = 1000, 10  # corrected errors since the boot, and lines about them in ten minutes
_RESEAT = "Drain the node and power it off. Reseat the card and its riser or cable; if that fails, replace them."
_FIRST_KERNEL_WITH_DMA_BUF = "5.12"  # for RDMA


def link_degraded(facts: Facts) -> Verdict:
    links = known(health(facts).links)
    if not links:
        return skipped("the bus shows no PCIe link")
    if known(facts.system).virtual and not facts.expected.pcie_width:
        return skipped("a guest's links are made up by its hypervisor")
    summary = f"none of {counted(len(links), 'link')} is worse than its siblings"
    return conclude(facts, links, lambda link: _degraded(facts, link, links), summary)


def _degraded(facts: Facts, link: Link, links: tuple[Link, ...]) -> Finding | None:
    status = known(link.status)
    if status is None:
        return None
    displays = [gpu.address for gpu in known(facts.pci).gpus if gpu.pci_class != vendors.THREE_D]
    is_desktop = not set(displays).isdisjoint(link.gpus)  # its slots differ, and it may shed lanes while idle
    may_be_idle = is_desktop and status.speed <= _IDLE_SPEED
    siblings = [each for other in links if other.model == link.model and (each := maybe(other.status))]

    def outvoted(measure: Callable[[LinkStatus], float]) -> float:
        """Return what most siblings have, if that is more."""
        better = [measure(each) for each in siblings if measure(each) > measure(status)]
        awake = may_be_idle and any(each.speed > _IDLE_SPEED for each in siblings)
        most = len(better) >= (3 if is_desktop else 2) and 2 * len(better) > len(siblings) and not awake
        # Of a server's two slots, one may be wired at half the width, but not at a quarter.
        far_behind = not is_desktop and len(siblings) == 2 and any(each >= 4 * measure(status) for each in better)
        return min(better) if most or far_behind else 0

    best, narrow = link.best or status, f"has trained narrow, at x{status.width}"
    if link.gpus == (link.address,) and status.width < facts.expected.pcie_width and not may_be_idle:
        text = f"{narrow}; x{facts.expected.pcie_width} is expected"
    elif known(facts.system).virtual:
        return None
    elif width := outvoted(lambda each: each.width):
        text = f"{narrow}; its siblings have x{width}"
    elif status.width < best.width and not may_be_idle:
        text = f"{narrow}; it had x{best.width} before"
    elif not link.nics or not status.speed:  # an idle GPU slows its link down
        return None
    elif speed := outvoted(lambda each: each.speed):
        text = f"has trained slow, at a speed of {status.speed:g} GT/s; its siblings have {speed:g}"
    elif status.speed < best.speed:
        text = f"has trained slow, at a speed of {status.speed:g} GT/s; it had {best.speed:g} before"
    else:
        return None
    ends = f"{link.port or 'its port'} and {link.address} can do x{link.capable.width} at {link.capable.speed:g} GT/s"
    finding = _finding(facts, link, f"the PCIe link to {_subject(facts, link)} {text}", _RESEAT, ends)
    return replace(finding, names=(*finding.names, link.port))


def fatal_errors(facts: Facts) -> Verdict:
    devices = known(health(facts).bus_errors)
    if all(device.fatal is None for device in devices) and not logged(facts, "pcie_fatal"):
        return skipped("the kernel counts no PCIe errors here")
    return conclude(facts, devices, lambda device: _fatal(facts, device, devices), "no fatal error since the boot")


def _fatal(facts: Facts, device: BusErrors, devices: tuple[BusErrors, ...]) -> Finding | None:
    lines = logged(facts, "pcie_fatal", device=device.address)
    if not lines and not known(device.fatal):
        return None
    text = f"{_subject(facts, device)} has had a fatal PCIe error (AER)"
    quotes = [line.quote for line in lines] or [f"its aer_dev_fatal counts {device.fatal}"]
    # The bridge that reset the link reports the recovery.
    above = [each.address for each in devices if {*device.gpus, *device.nics} <= {*each.gpus, *each.nics}]
    recoveries = [line for line in logged(facts, "pcie_recovered") if line.device in above]
    if lines and any(recovery.stamp >= lines[0].stamp for recovery in recoveries):
        finding = _finding(facts, device, f"{text}, and has recovered", f"If it recurs: {_RESEAT}", *quotes)
        return replace(finding, warning=True) if lines[0].recent.day else None
    return _finding(facts, device, text, _RESEAT, *quotes)


def corrected_errors(facts: Facts) -> Verdict:
    devices = known(health(facts).bus_errors)
    if all(device.corrected is None for device in devices) and not logged(facts, "pcie_corrected"):
        return skipped("the kernel counts no PCIe errors here")
    return conclude(facts, devices, lambda device: _corrected(facts, device), "no link corrects many errors")


def _corrected(facts: Facts, device: BusErrors) -> Finding | None:
    line = next(iter(logged(facts, "pcie_corrected", device=device.address)), None)
    lately, doubtful = device.corrected_lately, False
    if lately is not None and lately > 10 * CORRECTED_PER_MINUTE:
        rate = f"{lately} in the past ten minutes"
    elif lately is None and line and line.recent.ten_minutes and line.last_minute > CORRECTED_PER_MINUTE:
        rate = f"more than {CORRECTED_PER_MINUTE} within a minute"
    elif known(device.corrected) and device.high_average and (line is None or line.recent.hour):
        rate, doubtful = f"{device.corrected} since the boot", line is None  # they may all be old
    elif lately is None and line and line.recent.ten_minutes >= _MANY_LINES and (known(device.corrected) or 0) >= _MANY:
        rate, doubtful = f"{device.corrected} since the boot, and they go on", True  # the kernel logs only some
    else:
        return None
    text = f"{_subject(facts, device)} has a high rate of corrected PCIe errors (AER): {rate}"
    finding = _finding(facts, device, text, _RESEAT, *([line.quote] if line else []))
    return replace(finding, warning=doubtful)


def _subject(facts: Facts, device: Link | BusErrors) -> str:
    if device.address in device.gpus:
        return f"GPU {device.address}"
    if device.address in device.nics:
        gpus, names = _served(facts, device), _rdma_names(facts, device.address)
        about = [*names, *([f"for {named(gpus)}"] if gpus else [])]
        return f"NIC {device.address}" + (f" ({', '.join(about)})" if about else "")
    nics = [f"NIC {next(iter(_rdma_names(facts, address)), address)}" for address in device.nics]
    return f"bridge {device.address} (above {', '.join([*([named(device.gpus)] if device.gpus else []), *nics])})"


def _rdma_names(facts: Facts, address: str) -> list[str]:
    rdma = maybe(health(facts).rdma)
    return [port.device for port in (rdma.ports if rdma else ()) if port.address == address and port.number == 1]


def _served(facts: Facts, device: Link | BusErrors) -> tuple[str, ...]:
    rdma = maybe(health(facts).rdma)
    return device.gpus or next((nic.gpus for nic in (rdma.nics if rdma else ()) if nic.address in device.nics), ())


def _finding(facts: Facts, device: Link | BusErrors, text: str, fix: str, *evidence: str) -> Finding:
    names = (device.address, *_rdma_names(facts, device.address))
    return Finding(names, text, fix, _served(facts, device), evidence, gpus_at_fault=bool(device.gpus))


def peermem_not_loaded(facts: Facts) -> Verdict:
    if known(health(facts).peermem):
        return passed("nvidia-peermem is loaded")
    loaded, release = known(facts.loaded), known(facts.kernel).release
    old_kernel = versions.sort_key(release.partition("-")[0]) < versions.sort_key(_FIRST_KERNEL_WITH_DMA_BUF)
    # Red Hat has added DMA-BUF to its older kernels.
    if loaded is None or (loaded.flavour != "proprietary" and not (old_kernel and ".el" not in release)):
        return passed("DMA-BUF serves GPUDirect RDMA")
    reason = "the proprietary module" if loaded.flavour == "proprietary" else f"kernel {release}"
    summary = f"GPUDirect RDMA is off: nvidia-peermem is not loaded, and {reason} has no DMA-BUF in its place"
    fix = "Run `modprobe nvidia-peermem` and add it to /etc/modules-load.d, or change to the open kernel modules."
    boot = maybe(facts.boot)
    if any("peer" in each.module for each in (maybe(boot.autoload) if boot else None) or ()):
        return skipped("it is configured to load at boot, so module_not_loaded reports it")
    if owner := known(facts.owners).driver:
        fix = f"Switch GPUDirect RDMA on in {owner}, or change to the open kernel modules."
    if refusal := causes.refusal_of(facts, "peermem_refused"):  # so someone wants it
        return failed(summary, refusal.advice, [refusal.reason])
    if facts.expected.gpudirect:
        return failed(summary, fix)
    ports = known(health(facts).rdma).ports
    rails = [port for port in ports if port.gpus and (status := maybe(port.status)) and status.state >= ACTIVE]
    served = {gpu for port in rails for gpu in port.gpus}
    if not owner and len({port.address[:-1] for port in rails}) >= 2 and len(served) == len(known(facts.pci).gpus):
        return warned(summary, fix, [f"{port.device} serves {named(port.gpus)}" for port in rails])
    return skipped("nothing shows that this node uses GPUDirect RDMA; --expect.gpudirect would")


def acs_enabled(facts: Facts) -> Verdict:
    ports = known(health(facts).acs)
    if not ports:
        return skipped("ACS matters only on bare metal with PCIe switches, and only CAP_SYS_ADMIN can read it")
    fix = "Unless this host relies on it to isolate devices, switch ACS off in the BIOS, or else with setpci."
    found = [
        Finding(
            (port.address,),
            f"ACS on switch port {port.address} sends the GPUDirect traffic of {named(port.gpus)} through the CPU",
            fix,
            port.gpus,
            warning=not facts.expected.gpudirect,
        )
        for port in ports
        if port.redirects
    ]
    return verdict_of(facts, found, "no PCIe switch redirects traffic between peers")
