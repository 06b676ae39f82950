"""The steps that replace the loaded driver with the one on disk, without a reboot."""

from remediator.plan.actions import Load, Unload
from remediator.plan.case import Case
from remediator.plan.model import Step, part_of
from remediator.plan.nvidia import mig, pause

_MODULES = ("nvidia_drm", "nvidia_modeset", "nvidia_peermem", "nvidia_fs", "gdrdrv", "nvidia_uvm", "nvidia")


def steps(case: Case) -> list[Step]:
    unload = Step("Unload the old driver", Unload(("rmmod", *_MODULES), _MODULES))
    load = Step("Load the driver", Load(("modprobe", "--all", "nvidia", "nvidia-uvm")))
    return part_of("driver_reload", pause.around(case, [unload, load, *mig.steps(case)]))
