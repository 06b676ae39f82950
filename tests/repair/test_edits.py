"""Edits to other people's files: apt's sources and containerd's config."""

import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from remediator.plan.packages.apt_sources import with_components
from remediator.plan.runtimes.toml_edit import set_keys
from tests.host.node import case
from tests.repair import simulated
from tests.repair.faults import CONFIG

ALL = ("contrib", "non-free", "non-free-firmware")
ADDED = " contrib non-free non-free-firmware"
DEBIAN = "http://ftp.de.debian.org/debian"
KEY = "/usr/share/keyrings/debian-archive-keyring.gpg"
V1, V2, V3 = "cri", "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.runtime"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (f"deb {DEBIAN} bookworm main\n", f"deb {DEBIAN} bookworm main{ADDED}\n"),
        (
            f"deb {DEBIAN} b main non-free-firmware # x\r\n",
            f"deb {DEBIAN} b main non-free-firmware contrib non-free # x\r\n",
        ),
        (f"deb {DEBIAN} bookworm main{ADDED}", f"deb {DEBIAN} bookworm main{ADDED}"),
        (
            f"deb [arch=amd64 signed-by={KEY}] http://m.example b main",
            f"deb [arch=amd64 signed-by={KEY}] http://m.example b main{ADDED}",
        ),
        (
            "deb http://mirror.hetzner.de/debian/packages b main",
            f"deb http://mirror.hetzner.de/debian/packages b main{ADDED}",
        ),
        ("deb http://own.example/debian b main", f"deb http://own.example/debian b main{ADDED}"),
        (f"deb [signed-by=/etc/other.gpg] {DEBIAN} b main", None),
        ("deb http://debian.org.evil.example/debian b main", None),
        ("deb http://own.example/debian-other b main", None),
        (f"deb-src {DEBIAN} b main\n# deb {DEBIAN} b main\ndeb {DEBIAN} b contrib", None),
    ],
)
def test_one_line_sources(before, after):
    assert with_components("sources.list", before, ALL, ["http://own.example/debian"]) == after


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_deb822_sources(newline):
    text = f"""\
types: deb deb-src
# a comment
URIs: mirror+file:///etc/apt/mirrors/debian.list
components: main@

Types: deb
URIs: https://mirror.example/debian
Components:
 main@
Signed-By: {KEY}

Types: deb
URIs: {DEBIAN}
Components: main
Enabled: no

Types: deb
URIs: {DEBIAN} https://third.example
Components: main
""".replace("\n", newline)
    assert with_components("debian.sources", text.replace("@", ""), ALL) == text.replace("@", ADDED)


def test_a_wrong_value_is_replaced_where_it_stands():
    before = "\ufeff[a.'b']  # ours\r\n    systemdcgroup = false # why\r\n\r\n# about c\r\n[c]\r\n"
    after = "\ufeff[a.'b']  # ours\r\n    systemdcgroup = true # why\r\n    x = \"y\"\r\n\r\n# about c\r\n[c]\r\n"
    assert set_keys(before, {("a", "b"): {"SystemdCgroup": True, "x": "y"}}) == after


LINES = [
    "# c",
    "",
    "[a]",
    "[a.b]",
    '["a".c]',
    "x = 1",
    "b.x = 2",
    "b = {}",
    "y = [\n[1]\n]",
    'z = """\n[a.b]\n"""',
    "[[d]]",
]


@given(st.lists(st.sampled_from(LINES), unique=True))
def test_an_edit_changes_one_setting_or_is_refused(lines):
    text = "\n".join(lines)
    try:
        before, edited = tomllib.loads(text), set_keys(text, {("a", "b"): {"x": True}})
    except ValueError:
        return
    before.setdefault("a", {}).setdefault("b", {})["x"] = True
    assert tomllib.loads(edited) == before
    assert edited.count("# c") == text.count("# c")


@pytest.mark.parametrize(
    ("release", "config", "plugin", "runtimes"),
    [
        ("1.7.24", case("containerd/runtime-wiped.toml"), V2, ["runc", "nvidia"]),
        ("1.7.24", case("containerd/cgroup-driver-differs.toml"), V2, ["runc", "nvidia"]),
        ("1.7.24", "# nothing yet\n", V2, ["runc", "nvidia"]),
        (
            "1.7.24",
            f'version = 2\n[plugins."{V2}".containerd.runtimes.runc]\nx = [1979-05-27]\n',
            V2,
            ["runc", "nvidia"],
        ),
        ("1.7.24", None, V2, ["runc", "nvidia"]),
        ("1.6.20", "[plugins.cri]\n", V1, ["runc", "nvidia"]),
        ("2.2.0", "# nothing yet\n", V3, ["nvidia"]),
        ("2.2.0", None, V3, ["nvidia"]),
        ("2.0.5", "version = 2\n", V2, ["nvidia"]),
        ("2.0.5", case("containerd/v3-with-v2-table.toml"), V3, ["runc", "nvidia"]),
        ("2.3.0", "version = 4\n", V3, ["nvidia"]),
    ],
)
def test_the_handler_suits_each_containerd(node, release, config, plugin, runtimes):
    node.containerd(config or "", release)
    node.remove("/etc/cdi", *([CONFIG] if config is None else []))

    assert simulated.repair(simulated.engine(node)).state == "succeeded"

    text = node.at(CONFIG).read_text()
    assert list(tomllib.loads(text)["plugins"][plugin]["containerd"]["runtimes"]) == runtimes
    assert [line for line in (config or "").splitlines() if line not in text] == []
