"""The lines of a host's configuration that name a block device, which its next boot will then look for."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats.text import secrets
from kmatrix.host.errors import BadInput
from kmatrix.linux import sysfs
from kmatrix.targets.stick.devices import TAGS, Volume

# The first that has a unit's name counts. The last holds the mounts that a partition's GPT type asks for.
_UNIT_FOLDERS = (
    *(f"/{top}/systemd/system" for top in ("etc", "run", "usr/local/lib", "usr/lib", "lib")),
    "/run/systemd/generator.late",
)
# The running kernel's command line, and where those of later boots come from.
_RESUME_FILES = (
    "/proc/cmdline",
    "/etc/kernel/cmdline",
    "/etc/default/grub",
    "/etc/default/grub.d/*.cfg",
    "/etc/initramfs-tools/initramfs.conf",
    "/etc/initramfs-tools/conf.d/*",
    "/etc/dracut.conf.d/*.conf",
    "/boot/loader/entries/*.conf",
)
_RESUME = re.compile(r"""(?<![\w.-])(?:resume|RESUME)=["']?((?:\w+=)"[^"\s]+"|[^\s"']+)""")


@dataclass(frozen=True)
class Reference:
    """`text` is what stands at `place`, and `source` the part of it that names a device.

    `kind` is the type of file system that a mount expects, and empty for anything else.
    `needed` is whether the boot depends on it.
    """

    place: str
    text: str
    source: str
    kind: str = ""
    options: tuple[str, ...] = ()
    needed: bool = False

    def __str__(self) -> str:
        return f"{self.place}: {secrets.masked(self.text)}"

    def names(self, volume: Volume) -> bool:
        tag, _, value = self.source.partition("=")
        if tag in TAGS:
            value, own = value.strip("\"'"), volume.tags.get(tag)
            return own is not None and (own.lower() == value.lower() if "UUID" in tag else own == value)
        path = f"/dev/disk/by-id/{value}" if tag == "ID" else self.source
        if path.startswith("/"):
            return sysfs.resolve(path) == sysfs.resolve(volume.path)
        return self.source == volume.number


def naming(volumes: Sequence[Volume]) -> list[Reference]:
    found = [*mounts(), *encrypted(), *_key_devices(), *_resumes()]
    return [reference for reference in found if any(reference.names(volume) for volume in volumes)]


def refuse(device: str, named: Sequence[Reference]) -> None:
    if named:
        lines = "".join(f"\n  {reference}" for reference in named)
        raise BadInput(
            f"the host's next boot would look for what {device} held, and may stop without it:{lines}",
            "If that is of no more use, remove each line and run `systemctl daemon-reload`. For resume= "
            "and crypttab, also update the initramfs and the boot loader's menu, and reboot.",
        )


def mounts() -> Iterator[Reference]:
    """Swap is among them."""
    for place, text, fields in _table("/etc/fstab"):
        source, _, kind, listed = (*fields, "auto", "auto")[:4]
        options = tuple(listed.split(","))
        needed = {"noauto", "nofail", "_netdev", "x-systemd.automount"}.isdisjoint(options)
        yield Reference(place, text, source, kind, options, needed)
        for option in options:
            name, _, value = option.partition("=")
            if name in ("device", "logdev", "rtdev", "journal_path", "x-systemd.requires"):
                yield Reference(place, text, value)
    yield from _units()


def encrypted() -> Iterator[Reference]:
    """`needed` here is whether the boot waits for a passphrase, if the volume has one."""
    for place, text, fields in _table("/etc/crypttab"):
        _, source, key, listed = (*fields, "none", "none")[:4]
        asks = key in ("none", "-") and not re.search(r"noauto|nofail|keyscript|tpm2|_netdev", listed)
        yield Reference(place, text, source, needed=asks)


def _key_devices() -> Iterator[Reference]:
    """A key or a header may be a device, or a file on one, as in `/key:LABEL=keys`."""
    for place, text, fields in _table("/etc/crypttab"):
        for word in re.split(r"[ ,]", " ".join(fields[2:])):
            for source in dict.fromkeys([word, *word.removeprefix("header=").split(":")]):
                yield Reference(place, text, source)


def _resumes() -> Iterator[Reference]:
    for path in (path for pattern in _RESUME_FILES for path in sorted(sysfs.matching(pattern))):
        for place, line in _lines(path):
            # The rest of a command line is not shown, since it may hold secrets.
            yield from (Reference(place, found[0], found[1]) for found in _RESUME.finditer(line))


def _units() -> Iterator[Reference]:
    units = _by_name("*.mount") | _by_name("*.swap")
    required = _by_name("*.target.requires/*")
    for name, unit in sorted(units.items()):
        drop_ins = _by_name(f"{glob.escape(name)}.d/*.conf")
        settings = {
            line.partition("=")[0].strip(): (place, line, line.partition("=")[2].strip())
            for path in (unit, *(drop_ins[file] for file in sorted(drop_ins)))
            for place, line in _lines(path)
        }
        if "What" in settings:
            place, line, source = settings["What"]
            kind = settings["Type"][2] if "Type" in settings else "auto"
            options = tuple(settings["Options"][2].split(",")) if "Options" in settings else ()
            kind = "swap" if name.endswith(".swap") else kind
            yield Reference(place, line, source.replace("%%", "%"), kind, options, name in required)


def _by_name(pattern: str) -> dict[str, str]:
    """The paths that match in systemd's folders."""
    found = (path for folder in reversed(_UNIT_FOLDERS) for path in sysfs.matching(f"{folder}/{pattern}"))
    return {Path(path).name: path for path in found}


def _table(name: str) -> Iterator[tuple[str, str, list[str]]]:
    for place, line in _lines(name):
        fields = [sysfs.unescaped(field) for field in line.split()]
        if len(fields) > 1:
            yield place, " ".join(line.split()), fields


def _lines(path: str) -> Iterator[tuple[str, str]]:
    """Each with its place, but for comments."""
    try:
        text = Path(sysfs.real(path)).read_text(errors="replace")
    except OSError:
        return
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("#", ";")):
            yield f"{path}, line {number}", line
