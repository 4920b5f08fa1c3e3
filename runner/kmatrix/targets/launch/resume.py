"""What kmatrix-resume.service runs when the host is back."""

import signal
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kmatrix.formats import words
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.linux import sysfs
from kmatrix.results.ending import last_ending
from kmatrix.results.opening import open_image
from kmatrix.targets.launch import resume_order
from kmatrix.targets.launch.layout import Busy, ResyncPending
from kmatrix.targets.launch.start import go, survey
from kmatrix.targets.launch.system import HostSystem

# An array may have a resync or a check to finish, which on large disks takes hours.
_POLL, _POLLS = 20, 24 * 3600 // 20


def resume(system: HostSystem, sleep: Callable[[float], object] = time.sleep) -> None:
    order = resume_order.read(system.root)
    # Gone before anything else is tried, so that whatever goes wrong from here on cannot repeat.
    resume_order.forget(system.root)
    try:
        if order:
            _follow(system, order, sleep)
        else:
            resume_order.remove(system.root)
    except BaseException:
        resume_order.remove(system.root)
        raise


def _follow(system: HostSystem, order: resume_order.Order, sleep: Callable[[float], object]) -> None:
    limits = replace(order.limits, resumes=order.limits.resumes - 1)
    say(f"Looking at {order.image} in {words.duration(limits.pause)}. `kmatrix launch --cancel` prevents it.")
    sleep(limits.pause)
    for polls_left in reversed(range(_POLLS)):
        try:
            with open_image(Path(order.image), write=True) as journal:
                ending = last_ending(journal)
                if not ending or ending.token != order.token:
                    raise Failure(f"{order.image} was replaced since it was launched")
                if not ending.passing:
                    say(f"Not resuming: {ending.reason}")
                    resume_order.remove(system.root)
                    return
                found = survey(system, Path(order.image), journal, limits)
                say(f"Resuming, with {limits.resumes} more allowed: {ending.reason}")
                go(system, Path(order.image), journal, found, limits)
                return
        except Busy as busy:
            if not polls_left:
                raise
            if polls_left == _POLLS - 1:
                say(f"Waiting: {busy}")
            if isinstance(busy, ResyncPending):
                sysfs.write(f"{system.root}/sys/block/{busy.array}/md/array_state", "active")
        sleep(_POLL)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        resume(HostSystem())
    except KeyboardInterrupt:
        say("Not resuming: cancelled")
    except (Failure, OSError) as failure:
        say(f"Not resuming: {failure}")
        sys.exit(1)
