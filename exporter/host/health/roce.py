"""Reads a RoCE port's addresses. The kernel answers these from memory, without asking the firmware."""

from ipaddress import AddressValueError, IPv6Address

from exporter.host.facts.health import Gids
from exporter.host.health import sysfs
from exporter.host.root import MIB, Root, UnreadableError

_FIRST_GIDS = 32  # of up to 256. The kernel always takes the lowest free index
_ROUTES = "/proc/1/net/route"  # the host's, whereas /proc/net is the reader's own


def gids(root: Root, port: str) -> Gids:
    used, supports_v2 = [], False
    for index in range(_FIRST_GIDS):
        text = sysfs.text(root, f"{port}/gids/{index}")
        try:
            gid = IPv6Address(text or "::")
        except AddressValueError:
            raise UnreadableError(f"{port}/gids/{index} holds no GID") from None
        if gid.is_unspecified or gid == IPv6Address("fe80::"):  # an empty entry, whose type cannot be read
            continue
        used.append(index)
        if sysfs.text(root, f"{port}/gid_attrs/types/{index}") == "RoCE v2":
            supports_v2 = True
            if not gid.is_link_local or gid.ipv4_mapped:
                return Gids(index, tuple(used), supports_v2)
    return Gids(None, tuple(used), supports_v2)


def interfaces_with_subnets(root: Root) -> frozenset[str]:
    """Return the interfaces that have an IPv4 route, and so an address."""
    return frozenset(line.partition("\t")[0] for line in root.text(_ROUTES, 4 * MIB).splitlines()[1:])
