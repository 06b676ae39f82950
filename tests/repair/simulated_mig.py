"""The simulated node's `nvidia-smi mig`. Its tables are laid out as those of drivers 510 to 580."""

from exporter.process import Outcome
from tests.host.node import GPUS

_CAPABILITIES = "/proc/driver/nvidia/capabilities"
_GPU_INSTANCES = """\
+-------------------------------------------------------+
| GPU instances:                                        |
| GPU   Name             Profile  Instance   Placement  |
|                          ID       ID       Start:Size |
|=======================================================|
"""
_COMPUTE_INSTANCES = """\
+--------------------------------------------------------------------+
| Compute instances:                                                 |
| GPU     GPU       Name             Profile   Instance   Placement  |
|       Instance                       ID        ID       Start:Size |
|         ID                                                         |
|====================================================================|
"""
_FIRST_ID = 7  # an instance's id is this plus its start, so that the two cannot be mixed up unnoticed


def put(machine, layouts):
    machine.set(mig=layouts)
    machine.node.remove(_CAPABILITIES)
    for address, layout in layouts.items():
        for _, start, _ in layout:
            machine.node.write(f"{_CAPABILITIES}/gpu{GPUS.index(address)}/mig/gi{_FIRST_ID + start}/access")


def lose_with_the_driver(machine):
    if layouts := machine.get("mig"):
        put(machine, {address: [] for address in layouts} if machine.get("mig_mode_lasts") else {})


def answer(machine, *words):
    def after(flag):
        return words[words.index(flag) + 1]

    layouts, address = machine.get("mig"), after("-i")
    if "-mig" in words:
        if any(map(machine.is_active, machine.get("clients"))):
            return Outcome(255, f"Unable to enable MIG Mode for GPU 0000{address}: In use by another client")
        return put(machine, {address: [], **layouts})
    if address not in layouts:
        return Outcome(6, "No MIG-enabled devices found.")
    layout = layouts[address]
    if "-cgi" in words:
        for profile, start in (map(int, each.split(":")) for each in after("-cgi").split(",")):
            if any(start == each[1] for each in layout):
                return Outcome(2, "Failed to create GPU instances: Insufficient Resources")
            layout.append([profile, start, []])
        return put(machine, layouts)
    if "-cci" in words:
        (parent,) = (each for each in layout if _FIRST_ID + each[1] == int(after("-gi")))
        parent[2] += map(int, after("-cci").split(","))
        return put(machine, layouts)
    return _list(layout, compute="-lci" in words)


def _list(layout, *, compute):
    rows = []
    for profile, start, children in layout:
        number = _FIRST_ID + start
        if not compute:
            rows.append(f"|   0  MIG 1g.5gb+me      {profile:3}      {number:3}          {start}:1     |")
            continue
        for index, child in enumerate(children):
            rows.append(
                f"|   0    {number:3}       MIG 1c.3g.20gb     {child:3}       {index:3}          {index}:1     |"
            )
    if not rows:
        return Outcome(6, f"No {'compute' if compute else 'GPU'} instances found: Not Found")
    head = _COMPUTE_INSTANCES if compute else _GPU_INSTANCES
    return head + "".join(f"{row}\n{head.splitlines()[0]}\n" for row in rows)
