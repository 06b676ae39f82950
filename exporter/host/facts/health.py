"""Facts about the machine around the GPUs: its RDMA network, PCIe links, memory, disks, kernel, fans and power.

Nothing here changes on a healthy node at work, so traffic and the time of day are left out. Where a field rests on
earlier readings, a single look leaves it at its default.
"""

from typing import Literal

from exporter.frozen import frozen
from exporter.host.facts.base import Unknown

DOWN, INIT, ARMED, ACTIVE = 1, 2, 3, 4  # a port's logical state
POLLING, DISABLED, TRAINING, LINK_UP = 2, 3, 4, 5  # its physical state
INFINIBAND, ETHERNET = "InfiniBand", "Ethernet"


@frozen
class Recent:
    """This counts how often something happened in the past ten minutes, hour, six hours and day."""

    ten_minutes: int = 0
    hour: int = 0
    six_hours: int = 0
    day: int = 0


@frozen
class Logged:
    """These are the kernel's lines of one kind about one device, unless a later line has reported a recovery."""

    kind: str
    device: str  # a PCI address, or the kernel's name for a disk or an RDMA device; "" for the machine
    quote: str  # the newest line
    stamp: int = 0  # its time, in microseconds since the boot
    recent: Recent = Recent()
    at_boot: bool = False  # even the newest line dates from the boot's first minutes
    last_minute: int = 0  # how many came within a minute of the newest


@frozen
class Nic:
    """This is a physical function of an RDMA adapter, whether or not a driver holds it."""

    address: str
    model: str  # equal for adapters that should behave alike
    driver: str = ""
    gpus: tuple[str, ...] = ()  # those that share the nearest PCIe switch with it
    infiniband: bool = False
    reserved: bool = False  # for a guest


@frozen
class PortStatus:
    state: int = ACTIVE
    physical: int = LINK_UP
    rate: float = 0  # in Gb/s; 0 unless the port is active
    lanes: str = ""  # "4X NDR"


@frozen
class Interface:
    name: str
    enabled: bool = True  # False after `ip link set down`
    has_subnet: bool = False  # an IPv4 network is directly attached to it


@frozen
class Gids:
    """This sums up a RoCE port's table of addresses."""

    routable: int | None = None  # the first index with a RoCE v2 GID that is not link-local
    used: tuple[int, ...] = ()  # the indexes up to that one that are not empty
    supports_v2: bool = False


@frozen
class Port:
    device: str  # "mlx5_0"
    number: int = 1
    address: str = ""
    layer: str = INFINIBAND
    board: str = ""
    gpus: tuple[str, ...] = ()
    status: PortStatus | Unknown = PortStatus()
    interface: Interface | Unknown | None = None  # None: it has none, or a pod has taken it
    gids: Gids | Unknown | None = None  # None: it is no active RoCE port
    errors: tuple[tuple[str, int], ...] | Unknown = ()  # the counters that have not reached their maximum
    had_link: bool = False  # it has carried traffic, held an address, or been seen active
    drops_since_boot: int = 0
    best_rate: float = 0
    drops: Recent = Recent()
    watched: bool = False  # for long enough that `drops` says more than `drops_since_boot`
    rising: tuple[tuple[str, int, int], ...] | None = None  # a counter past its limit, its increase, and in what time


@frozen
class Rdma:
    nics: tuple[Nic, ...] = ()
    ports: tuple[Port, ...] = ()
    lost: tuple[Nic, ...] = ()  # they have left the bus since the boot
    gaps: tuple[tuple[str, ...], ...] = ()  # GPUs whose switch lacks an adapter that every other GPU's switch has
    verbs_missing: bool = False  # mlx5_core is loaded without mlx5_ib


@frozen
class LinkStatus:
    width: int
    speed: float  # in GT/s


@frozen
class Link:
    """This is a PCIe link on the way to a GPU or a NIC."""

    port: str  # its upper end; "" if the bus shows none
    address: str  # its lower end
    model: str  # equal for links that should train alike
    capable: LinkStatus  # the most that both ends can do
    status: LinkStatus | Unknown | None = None  # None: it is asleep or down
    best: LinkStatus | None = None
    gpus: tuple[str, ...] = ()  # behind it
    nics: tuple[str, ...] = ()


@frozen
class BusErrors:
    """These are the AER counters of a GPU, a NIC or a bridge above one. They start from zero at boot."""

    address: str
    corrected: int | Unknown | None = None  # None: the kernel does not count them for this device
    nonfatal: int | Unknown | None = None
    fatal: int | Unknown | None = None
    corrected_lately: int | None = None  # in the past ten minutes; None until it has been watched for as long
    high_average: bool = False  # of corrected errors since the boot
    gpus: tuple[str, ...] = ()
    nics: tuple[str, ...] = ()


@frozen
class AcsPort:
    """This is a switch's port that carries traffic between a GPU and its peers."""

    address: str
    redirects: bool
    gpus: tuple[str, ...] = ()


@frozen
class MemoryController:
    name: str
    corrected: int | Unknown = 0
    uncorrected: int | Unknown = 0
    failed_dimms: tuple[str, ...] = ()


@frozen
class Nvme:
    name: str
    state: str | Unknown = "live"
    address: str = ""
    serial: str = ""


@frozen
class Mount:
    """This is a local file system."""

    device: str  # the kernel's name, such as nvme0n1p1 or dm-0; "" if this root does not tell
    source: str
    place: str
    kind: str
    stopped: bool = False  # it was mounted for writing, and the kernel shows that it takes no more writes


@frozen
class Sensor:
    name: str
    kind: Literal["fan", "power_supply"]
    state: Literal["ok", "warning", "failed"] = "ok"
    reading: str = ""  # the BMC's own words, given only if something is wrong


@frozen
class Health:
    rdma: Rdma | Unknown = Rdma()
    links: tuple[Link, ...] | Unknown = ()
    bus_errors: tuple[BusErrors, ...] | Unknown = ()
    acs: tuple[AcsPort, ...] | Unknown = ()  # empty where it cannot be read or is meant to be on
    peermem: bool | Unknown = False  # nvidia-peermem or its predecessor is loaded
    memory: tuple[MemoryController, ...] | Unknown = ()
    taint: int | Unknown | None = None
    nvme: tuple[Nvme, ...] | Unknown = ()
    mounts: tuple[Mount, ...] | Unknown | None = None
    log: tuple[Logged, ...] | Unknown | None = None  # None: this root has no log
    departed: tuple[str, ...] | Unknown = ()  # NICs whose start is in the log, and that are no longer on the bus
    booted_today: bool = False
    sensors: tuple[Sensor, ...] | Unknown | None = None  # None: the BMC is not asked
