"""Judges the RDMA adapters themselves: whether they are there, have a driver, and have working firmware."""

from collections.abc import Iterator

from exporter.checks.health.findings import Finding, health, logged, named, serving, verdict_of
from exporter.checks.verdict import Verdict, skipped
from exporter.host.facts import Facts, known, maybe
from exporter.host.facts.health import Logged, Nic, Rdma

_RESEAT = "Power the node off and on. If the NIC stays away, reseat or replace it."
_MANY = 4  # Ethernet functions. One or two may be a spare card


def missing(facts: Facts) -> Verdict:
    rdma = known(health(facts).rdma)
    found = [*_gone(facts, rdma), *(_without_driver(facts, rdma, nic) for nic in rdma.nics)]
    if rdma.verbs_missing and any(nic.infiniband and nic.driver == "mlx5_core" for nic in rdma.nics):
        text = "the InfiniBand NICs offer no RDMA device, since the mlx5_ib driver is not loaded"
        found.append(Finding((), text, "Run `modprobe mlx5_ib`, and read its error if it fails.", warning=True))
    return verdict_of(facts, found, "no NIC is lost or without a driver")


def _gone(facts: Facts, rdma: Rdma) -> Iterator[Finding]:
    beside = rdma.gaps[0] if rdma.gaps else ()
    lost = {nic.address: nic.gpus for nic in rdma.lost}
    # A DGX Spark takes its only NIC off the bus while no cable is in it, so one that is merely logged needs company.
    if any(nic.driver for nic in rdma.nics) and not known(facts.system).virtual:
        for address in known(health(facts).departed):
            lost.setdefault(address, beside)
    for address, gpus in lost.items():
        text = f"NIC {address}{serving(gpus)} is lost: it has left the PCI bus since the boot"
        yield Finding((address,), text, _RESEAT, gpus)
    if beside and not lost:
        text = f"a NIC is missing from the PCI bus: every GPU has one on its PCIe switch, except {named(beside)}"
        yield Finding(("missing NIC", *beside), text, _RESEAT, beside)


def _without_driver(facts: Facts, rdma: Rdma, nic: Nic) -> Finding | None:
    if nic.driver or nic.reserved or not known(facts.pci).bindings:
        return None
    errors = logged(facts, "nic_not_started", "nic_probe_failed", device=nic.address)
    has_peer = any(peer.model == nic.model and peer.driver and not peer.reserved for peer in rdma.nics)
    text = f"NIC {nic.address}{serving(nic.gpus)} has no driver, and so no RDMA device"
    if errors:
        quotes = tuple(line.quote for line in errors)
        return Finding((nic.address,), f"{text}: the driver failed to start it", _RESEAT, nic.gpus, quotes)
    if has_peer:
        fix = f"Run `echo {nic.address} > /sys/bus/pci/drivers_probe`, and read the kernel's log."
        return Finding((nic.address,), f"{text}, unlike its peers", fix, nic.gpus)
    if not known(facts.system).virtual and (nic.infiniband or sum(not each.driver for each in rdma.nics) >= _MANY):
        fix = "Load the NIC's driver, such as mlx5_core. After a kernel upgrade, it may have to be built again."
        return Finding((nic.address,), text, fix, nic.gpus, warning=True)
    return None


def failed(facts: Facts) -> Verdict:
    rdma = known(health(facts).rdma)
    if known(health(facts).log) is None:
        return skipped("this root has no kernel log")
    nics = {nic.address: nic for nic in rdma.nics if not nic.reserved}
    lines = logged(facts, "nic_fatal", "nic_hot", "cable_error")
    found = [_failure(rdma, nics[line.device], line) for line in lines if line.device in nics]
    return verdict_of(facts, found, "no NIC's firmware has failed")


def _failure(rdma: Rdma, nic: Nic, line: Logged) -> Finding | None:
    ports = [port for port in rdma.ports if port.address == nic.address]
    interfaces = [interface.name for port in ports if (interface := maybe(port.interface))]
    names = (*(port.device for port in ports), nic.address, *interfaces)
    subject = f"NIC {names[0]}{f' ({nic.address})' if ports else ''}{serving(nic.gpus)}"
    said = line.quote.rpartition("): ")[2].removeprefix(f"mlx5_core {nic.address}: ")
    if line.kind == "nic_fatal":
        fix = "Drain the node, and power it off and on. If it recurs, update the NIC's firmware or replace the NIC."
        return Finding(names, f"{subject} has a fatal firmware error: {said}", fix, nic.gpus, (line.quote,))
    if not line.recent.day or line.at_boot:  # an unused port may hold a module that it does not support
        return None
    fix = "Check the NIC's cooling and its transceiver, with `mlxlink -m`."
    return Finding(names, f"{subject} reports: {said}", fix, nic.gpus, (line.quote,), warning=True)
