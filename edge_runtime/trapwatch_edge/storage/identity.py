"""Tells one computer from another, so that a copied SD card does not make two traps with one name."""

from pathlib import Path

# The surest kind first. A copied card takes its machine-id along, so that is the last resort.
_SOURCES = {
    "serial": "sys/firmware/devicetree/base/serial-number",  # a Raspberry Pi's or a Jetson's
    "network": "sys/class/net/*/address",
    "installation": "etc/machine-id",
}
Machine = dict[str, list[str]]


def this_machine(root: Path = Path("/")) -> Machine:
    return {
        kind: sorted(
            text for path in root.glob(pattern) if _lasts(path) and (text := _read(path)).strip("0:")
        )
        for kind, pattern in _SOURCES.items()
    }


def is_another(one: Machine, other: Machine) -> bool:
    """By the surest kind that both have, so that adding or losing a modem changes nothing."""
    for kind in _SOURCES:
        if one.get(kind) and other.get(kind):
            return not set(one[kind]) & set(other[kind])
    return False


def _lasts(path: Path) -> bool:
    """Virtual interfaces, and some real ones, get a new address at every start."""
    if path.name != "address":
        return True
    return path.with_name("device").exists() and _read(path.with_name("addr_assign_type")) == "0"


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip("\0\n ")
    except OSError:
        return ""
