"""Launching again when the host is back, which kmatrix-resume.service does through `kmatrix resume`."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.text import words
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.linux import sysfs
from kmatrix.results.ending import last_ending
from kmatrix.results.opening import open_image
from kmatrix.targets.launch import resume_service
from kmatrix.targets.launch.order import Order
from kmatrix.targets.launch.start import Survey, go, survey
from kmatrix.targets.launch.storage.backing import Busy, ResyncPending
from kmatrix.targets.launch.system import HostSystem

# An array may have a resync to finish, or LVM a move, which on large disks takes hours.
_POLL, _POLLS = 20, 24 * 3600 // 20


def resume(system: HostSystem, sleep: Callable[[float], object] = time.sleep) -> Survey | None:
    """Follow the order to resume. Returns what was launched, or None if there was nothing to go on with."""
    # The service may be waiting out its pause, and has to stay known so that it can be stopped.
    if not sysfs.exists(resume_service.ORDER):
        say("No resume is due.")
        return None
    order = resume_service.read()
    # Gone before anything else is tried, so that whatever goes wrong from here on cannot repeat.
    resume_service.forget()
    try:
        if order:
            return _follow(system, order, sleep)
        resume_service.remove()
        return None
    except BaseException:
        resume_service.remove()
        raise


def _follow(system: HostSystem, order: Order, sleep: Callable[[float], object]) -> Survey | None:
    limits = replace(order.limits, resumes=order.limits.resumes - 1)
    say(f"Looking at {order.image} in {words.duration(limits.pause)}. `kmatrix launch --cancel` prevents it.")
    sleep(limits.pause)
    for polls_left in reversed(range(_POLLS)):
        # Cancelling stops the service, but not a `kmatrix resume` that was typed.
        if not resume_service.placed():
            say("Not resuming: cancelled")
            break
        try:
            with open_image(Path(order.image), write=True) as journal:
                ending = last_ending(journal)
                if not ending or ending.token != order.token:
                    raise Failure(f"{order.image} was replaced since it was launched")
                if not ending.resumable:
                    say(f"Not resuming: {ending.reason}")
                    resume_service.remove()
                    return None
                found = survey(system, Path(order.image), journal, limits)
                say(f"Resuming, with {limits.resumes} more allowed: {ending.reason}")
                go(system, Path(order.image), journal, found)
                return found
        except Busy as busy:
            if not polls_left:
                raise
            if polls_left == _POLLS - 1:
                say(f"Waiting: {busy}")
            if isinstance(busy, ResyncPending):
                sysfs.write(f"/sys/block/{busy.array}/md/array_state", "active")
        sleep(_POLL)
    return None
