"""The files that a workload's `keep` names, read once all of its processes are gone."""

import contextlib
import fnmatch
import json
import os
import re
import stat
from collections.abc import Iterable, Iterator

from kmatrix.formats.encoding.packed import packed
from kmatrix.formats.text.words import some
from kmatrix.formats.workloads import LONGEST_KEPT_NAME, MOST_KEPT_FILES, NOT_KEPT, Workload
from kmatrix.linux import paths

TAIL = ".tail"
_THE_KERNELS = re.compile(r"/(proc|sys|dev(?!/shm))(/|$)")


def gather(workload: Workload, root: str, work: str) -> tuple[dict[str, str], dict[str, str]]:
    """The files by name, and notes on what was kept and what was not. `work` is a path inside `root`.

    The smallest come first. Of the first that does not fit, the end is kept under a name that says so.
    """
    found: dict[str, str] = {}
    lost: dict[str, list[str]] = {}
    for pattern in workload.keep:
        if not (matches := dict(_matches(root, work, pattern))):
            lost.setdefault("nothing matches", []).append(pattern)
        for name, path in matches.items():
            if found.setdefault(name, path) != path:
                lost.setdefault("another has the name of", []).append(path)
    sizes = {}
    for name, path in sorted(found.items()):
        mode, size = _status(root + path)
        if not stat.S_ISREG(mode):
            lost.setdefault("links, devices and the like:", []).append(name)
        elif len(json.dumps(name + TAIL)) > LONGEST_KEPT_NAME:
            lost.setdefault("too long a name:", []).append(name)
        else:
            sizes[name] = size
    kept: dict[str, str] = {}
    room, limit = workload.keep_size, f"keep_mb = {workload.keep_size / 1e6:g}"
    for name, size in sorted(sizes.items(), key=lambda item: item[1]):
        stored = name if size <= room else name + TAIL
        if len(kept) == MOST_KEPT_FILES:
            lost.setdefault(f"past {MOST_KEPT_FILES} files:", []).append(name)
        elif stored != name and (not room or stored in sizes):
            lost.setdefault(f"past {limit}:", []).append(name)
        else:
            try:
                kept[stored] = packed(_end_of(root + found[name], size, taken := min(size, room)), 1)
            except OSError as error:
                lost.setdefault(f"{error.strerror}:", []).append(name)
                continue
            room -= taken
            if stored != name:
                lost[f"past {limit}, all but the last {taken:,} of {size:,} bytes of"] = [name]
    notes = {
        "kept": _some(kept),
        NOT_KEPT: "; ".join(f"{reason} {_some(names)}" for reason, names in lost.items()),
    }
    return kept, {key: text for key, text in notes.items() if text}


def _some(names: Iterable[str]) -> str:
    return some([(name if name.isprintable() else ascii(name))[:60] for name in names])


def _status(path: str) -> tuple[int, int]:
    """Its mode and size, or zeros for one that has gone."""
    try:
        status = os.lstat(path)
    except OSError:
        return 0, 0
    return status.st_mode, status.st_size


def _end_of(path: str, size: int, count: int) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        file.seek(size - count)
        return file.read(count)


def _matches(root: str, work: str, pattern: str) -> Iterator[tuple[str, str]]:
    """The name and the path of each, and of all that is in a folder which matches.

    Only in the folders that the pattern spells out is a link followed, and then as the workload would.
    """
    words = [word for word in pattern.split("/") if word not in ("", ".")]
    spelt = next((at for at, word in enumerate(words[:-1]) if re.search(r"[*?[]", word)), len(words[:-1]))
    start = "/".join(words[:spelt])
    try:
        top = paths.resolve(root, f"{'' if pattern.startswith('/') else work}/{start}").rstrip("/")
    except OSError:
        return
    # A path below `top`, and how many of the words it has matched.
    waiting, seen = [("", spelt)], set()
    while waiting:
        if (step := waiting.pop()) in seen or _THE_KERNELS.match(top + step[0]):
            continue
        seen.add(step)
        below, at = step
        is_folder = stat.S_ISDIR(_status(root + top + below or "/")[0])
        if at == len(words) and below and not is_folder:
            yield (start + below).lstrip("/"), top + below
        word = words[at] if at < len(words) else None
        if word == "**":
            waiting.append((below, at + 1))
        with contextlib.suppress(OSError):
            for name in os.listdir(root + top + below or "/") if is_folder else ():
                hidden = word and name.startswith(".") and not word.startswith(".")
                if not word or name == word or (fnmatch.fnmatchcase(name, word) and not hidden):
                    waiting.append((f"{below}/{name}", at if word in (None, "**") else at + 1))
