"""Adds PCIe switches, RDMA adapters, memory controllers, disks and mounts to a fixture node, as Linux lays them out."""

import os
import struct
from pathlib import Path

from exporter.checks.catalogue import HEALTH_CHECKS
from exporter.checks.report import evaluate
from exporter.host import health, kernel
from exporter.host.facts import Expected
from exporter.host.gather import Settings, gather
from exporter.host.root import Root
from tests.host.node import H100, L4

UPTIME = 200_000
NO_GID = ":".join(["0000"] * 8)
SPEEDS = {1: "2.5", 3: "8.0", 4: "16.0", 5: "32.0"}


class Server:
    """Its `report` keeps one root, as the serving process does, and `wait` moves the clock of that process."""

    def __init__(self, node):
        self.node, self.folders, self.ports, self.interfaces, self.lines = node, {}, {}, {}, []
        self.now, self.step, self._root = 0.0, health.INTERVAL_SECONDS, None
        node.write("/proc/uptime", f"{UPTIME}.00 1.00\n")
        node.write("/proc/sys/kernel/tainted", "12288\n")
        node.log()

    def files(self, folder, **values):
        for name, value in values.items():
            self.node.write(f"{folder}/{name}", f"{value}\n")

    def link(self, path, target):
        self.node.link(path, os.path.relpath(target, Path(path).parent))

    def function(self, address, ids, under=None, link=None, driver="pcieport"):
        """`ids` are the vendor, the device and the class. `link` is the most it can do: a generation and lanes."""
        folder = self.folders[address] = f"{self.folders.get(under, f'/sys/devices/pci{address[:7]}')}/{address}"
        self.files(
            folder, **{name: f"0x{value:04x}" for name, value in zip(("vendor", "device", "class"), ids, strict=True)}
        )
        self.link(f"/sys/bus/pci/devices/{address}", folder)
        if driver:
            self.link(f"{folder}/driver", f"/sys/bus/pci/drivers/{driver}")
        if link:
            self.files(folder, max_link_speed=f"{SPEEDS[link[0]]} GT/s PCIe", max_link_width=link[1])
            self.train(address, *link)

    def train(self, address, generation, lanes):
        self.files(
            self.folders[address], current_link_speed=f"{SPEEDS[generation]} GT/s PCIe", current_link_width=lanes
        )

    def aer(self, address, corrected=0, fatal=0):
        self.files(
            self.folders[address],
            aer_dev_correctable=f"RxErr {corrected}\nBadTLP 0\nTOTAL_ERR_COR {corrected}",
            aer_dev_nonfatal="Undefined 0\nUnsupReq 3\nTOTAL_ERR_NONFATAL 3",
            aer_dev_fatal=f"Undefined 0\nSDES {fatal}\nTOTAL_ERR_FATAL {fatal}",
        )

    def acs(self, address, control):
        config = bytearray(4096)
        struct.pack_into("<I", config, 0x100, 0x170 << 20 | 0x10001)  # AER, which leads on to ACS
        struct.pack_into("<IHH", config, 0x170, 0x1000D, 0x7F, control)
        self.node.write(f"{self.folders[address]}/config", bytes(config))

    def slot(self, bus, lanes=16, desktop=False):
        """Adds a GPU straight below a root port that has so many lanes, and returns its address."""
        port, gpu = f"0000:{bus - 1:02x}:01.0", f"0000:{bus:02x}:00.0"
        self.function(port, (0x1022, 0x1483, 0x060400), link=(4, lanes))
        self.function(gpu, (0x10DE, L4, 0x030000 if desktop else 0x030200), port, (4, 16), "nvidia")
        self.train(gpu, 4, lanes)
        return gpu

    def rails(self, count=4, layer="InfiniBand", without=()):
        """Adds switches. Number N has GPU 0000:N3:00.0, and mlx5_N at 0000:N4:00.0. They count from 1."""
        for n in range(1, count + 1):
            root, up, to_gpu, to_nic = f"0000:{n}0:01.0", f"0000:{n}1:00.0", f"0000:{n}2:00.0", f"0000:{n}2:01.0"
            self.function(root, (0x8086, 0x352A, 0x060400), link=(5, 16))
            for address, under in (up, root), (to_gpu, up), (to_nic, up):
                self.function(address, (0x1000, 0xC030, 0x060400), under, (5, 16))
            self.function(f"0000:{n}3:00.0", (0x10DE, H100, 0x030200), to_gpu, (5, 16), "nvidia")
            if n not in without:
                self.nic(f"mlx5_{n}", f"0000:{n}4:00.0", to_nic, layer)
        return self

    def nic(self, name, address, under=None, layer="InfiniBand", rate="400 Gb/sec (4X NDR)"):
        pci_class = 0x020700 if layer == "InfiniBand" else 0x020000
        self.function(address, (0x15B3, 0x1021, pci_class), under, (5, 16), "mlx5_core")
        home, device = self.folders[address], f"{self.folders[address]}/infiniband/{name}"
        self.files(device, board_id="MT_0000000838")
        self.link(f"{device}/device", home)
        self.link(f"/sys/class/infiniband/{name}", device)
        self.ports[name], self.interfaces[name] = f"{device}/ports/1", f"{home}/net/net{name[5:]}"
        self.files(self.ports[name], state="4: ACTIVE", phys_state="5: LinkUp", rate=rate, link_layer=layer, lid="0x0")
        self.counters(name, link_downed=0, symbol_error=0, port_rcv_packets=317548853677)
        self.files(self.interfaces[name], flags="0x1003", carrier_up_count=1, carrier_down_count=1)
        if layer == "Ethernet":
            self.gid(name, 0, "fe80:0000:0000:0000:0200:0000:0000:0001")
            self.gid(name, 2, "0000:0000:0000:0000:0000:ffff:c000:0201")

    def gid(self, name, index, gid):
        """The kernel lists each address twice, once for each version of RoCE."""
        for place, version in (index, "IB/RoCE v1"), (index + 1, "RoCE v2"):
            self.node.write(f"{self.ports[name]}/gids/{place}", f"{gid}\n")
            self.node.write(f"{self.ports[name]}/gid_attrs/types/{place}", f"{version}\n")

    def route(self, name):
        interface = Path(self.interfaces[name]).name
        self.node.write("/proc/1/net/route", f"Iface\tDestination\tGateway\n{interface}\t000200C0\t00000000\n")

    def counters(self, name, **values):
        self.files(f"{self.ports[name]}/counters", **values)

    def down(self, name, physical="2: Polling", state="1: DOWN"):
        self.files(self.ports[name], state=state, phys_state=physical, rate="10 Gb/sec (4X SDR)")

    def never_up(self, name, physical="3: Disabled", state="1: DOWN"):
        self.down(name, physical, state)
        self.counters(name, port_rcv_packets=0)
        self.files(self.interfaces[name], carrier_up_count=0)

    def unbind(self, name, address):
        home = self.folders[address]
        self.node.remove(f"/sys/class/infiniband/{name}", f"{home}/infiniband", f"{home}/net", f"{home}/driver")

    def unplug(self, name, address):
        self.node.remove(f"/sys/class/infiniband/{name}", f"/sys/bus/pci/devices/{address}", self.folders[address])

    def edac(self, corrected=0, uncorrected=0):
        self.files("/sys/devices/system/edac/mc/mc0", ce_count=corrected, ue_count=uncorrected)
        self.files("/sys/devices/system/edac/mc/mc0/dimm2", dimm_label="CPU0_DIMM_B1", dimm_ue_count=uncorrected)

    def nvme(self, state="live"):
        self.function("0000:e1:00.0", (0x144D, 0xA824, 0x010802), driver="nvme")
        self.files(f"{self.folders['0000:e1:00.0']}/nvme/nvme0", state=state, serial="S123")
        self.link("/sys/class/nvme/nvme0", f"{self.folders['0000:e1:00.0']}/nvme/nvme0")

    def mounts(self, *mounts):
        """Each is a place, the mount's options, a type, a source and the file system's own options."""
        lines = [
            "{} 1 259:{} / {} {} shared:1 - {} {} {}\n".format(30 + n, n, *m.split()) for n, m in enumerate(mounts)
        ]
        self.node.write("/proc/1/mountinfo", "".join(lines))

    def log(self, *messages, ago=60, priority=3):
        self.lines = sorted([*self.lines, *((UPTIME - ago, priority, text) for text in messages)], key=lambda x: x[0])
        lines = [f"{level},{n},{int(at * 1e6) + n},-;{text}\n" for n, (at, level, text) in enumerate(self.lines)]
        self.node.write("/dev/kmsg", "".join(lines))

    def guest(self):
        self.node.write("/proc/cpuinfo", "flags\t: fpu hypervisor\n")

    def wait(self, seconds=health.INTERVAL_SECONDS):
        self.now += seconds

    def restart(self):
        self._root = None

    def report(self, ipmitool=(), **expected):
        if self._root is None:
            self._root = Root(self.node.path)
            self._root.remember(health.Watch, None, lambda: health.Watch(lambda: self.now))
        settings = Settings(self.node.path, Expected(**expected), ipmitool=ipmitool)
        log = kernel.read_once(kernel.Source(self.node.at("/dev/kmsg")))
        self.last = evaluate(gather(self._root, settings, log, wait=True))
        return self.last

    def noise(self, **expected):
        """Returns the status of each check of the machine that is not silent, and then lets a reading fall due."""
        verdicts = [verdict for verdict in self.report(**expected).verdicts if verdict.name in HEALTH_CHECKS]
        self.wait(self.step)
        statuses = {verdict.name: "warn" if verdict.warning else verdict.status for verdict in verdicts}
        return {name: status for name, status in statuses.items() if status not in ("pass", "skip")}
