"""The README's example of `doctor` is what the command prints, and the manual's links lead somewhere."""

import re

from exporter.commands import doctor
from tests.host.node import case, healthy
from tests.lab.cache import PROJECT


def test_the_example_of_doctor(tmp_path, capsys):
    example = re.search(
        r"^\$ sudo nvidia-gpu-exporter doctor\n(.*?)^```", (PROJECT / "README.md").read_text(), re.S | re.M
    )
    node = healthy(tmp_path)
    node.write("/etc/cdi/nvidia.yaml", case("cdi/stale-driver.yaml"))
    assert doctor.main([f"--host.root={node.path}"]) == 1
    printed = capsys.readouterr().out
    assert [part for part in example[1].split("...\n") if part not in printed] == []


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_relative_link_and_anchor_exists():
    broken = []
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("charts/*/README.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []
