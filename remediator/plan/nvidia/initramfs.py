"""Plans the rebuild of an initramfs that would load an old nvidia module at the next boot."""

from exporter.checks import obstacles
from exporter.host.facts import known, maybe
from remediator.errors import RefusedError
from remediator.plan.actions import Execute
from remediator.plan.case import Case
from remediator.plan.model import Step


def steps(case: Case) -> list[Step]:
    """Return the rebuild, or nothing if the image is not known to be stale."""
    stale, image = obstacles.stale_initramfs(case.facts), maybe(obstacles.boot(case.facts).initramfs)
    if stale is None or image is None or known(case.facts.owners).driver:
        return []
    if not image.has_room:  # a rebuild that runs out of space can leave an image that does not boot
        raise RefusedError(f"/boot has no room for a rebuild, and {stale.reason}. Free some space there first.")
    programs, release = case.survey.programs, known(case.facts.next_kernel).release
    dracut = "dracut" in programs and "update-initramfs" not in programs
    rebuild = Execute(obstacles.rebuild_command(case.facts, image, release, dracut=dracut), 1800)
    return [Step(f"Rebuild the initramfs of kernel {release}, which holds an old module", rebuild)]
