"""The faults of a containerd that does not run."""

UNIT = "containerd.service"


def enable(node, unit=UNIT, command="/usr/bin/containerd"):
    node.write(f"/etc/systemd/system/{unit}", f"[Service]\nExecStart={command}\n")
    node.link(f"/etc/systemd/system/multi-user.target.wants/{unit}", f"../{unit}")


FAULTS = {"containerd_down": (enable, lambda node: node.stop(UNIT))}
