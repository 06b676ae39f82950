"""What has happened to each GPU."""

from exporter.frozen import frozen


@frozen
class GpuEvent:
    """One GPU's fault, and what was done about it."""

    time: int = 0
    address: str = ""
    uuid: str = ""  # "" where the GPU could not be asked
    serial: str = ""
    faults: tuple[str, ...] = ()  # the checks that named it
    evidence: tuple[str, ...] = ()
    run: str = ""  # the repair's id in the journal; "" if there was none
    repairs: tuple[str, ...] = ()
    result: str = ""  # a run's state, or "quarantined", "not repaired", "released" or "acknowledged"
    own_fault: bool = False  # nothing suggests a cause outside this GPU, and nobody has released it since
    boot_id: str = ""  # the last boot in which this GPU is known to have been at this address

    @property
    def counts(self) -> bool:
        """Return whether it counts towards a repeat offence.

        An incident has only one repair that succeeds, so a failed reset and the reboot after it count once.
        """
        return self.own_fault and self.result == "succeeded" and not {"gpu_reset", "reboot"}.isdisjoint(self.repairs)

    def is_about(self, other: "GpuEvent") -> bool:
        """Return whether both are known to be about one GPU. The GPUs on one board share its serial number."""
        if self.uuid and other.uuid:
            return self.uuid == other.uuid
        return bool(self.serial) and (self.serial, self.address) == (other.serial, other.address)
