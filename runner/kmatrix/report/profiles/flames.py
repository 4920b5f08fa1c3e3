"""A differential flame graph, as SVG that needs no script."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from html import escape

from kmatrix.formats.encoding.stacks import USER
from kmatrix.host.console import printable
from kmatrix.report.profiles.compare import Profile
from kmatrix.report.profiles.show import share
from kmatrix.report.profiles.symbols import meaning

_WIDTH, _ROW, _LETTER = 920, 17, 6.7
_NARROWEST, _DEEPEST = 1.5, 60
_GREY, _RED, _BLUE = (222, 225, 229), (238, 110, 88), (96, 160, 226)


@dataclass
class _Frame:
    """`times` include what it calls, and `own` do not. Both are the baseline's and then the cell's."""

    times: list[float] = field(default_factory=lambda: [0.0, 0.0])
    own: list[float] = field(default_factory=lambda: [0.0, 0.0])
    called: dict[str, "_Frame"] = field(default_factory=dict)


def legend(profile: Profile) -> str:
    wide = profile.cell if profile.busy.change >= 0 else profile.baseline
    return (
        f"Each box is a function, above its caller, and as wide as its time on {wide} with all that it "
        f"calls. It is red where its own time is longer on {profile.cell}, and blue where it is shorter. "
        "Point at a box for its figures."
    )


def svg(profile: Profile) -> str:
    root = _tree(profile)
    side = int(profile.busy.change >= 0)
    boxes = list(_boxes("all", root, 0, 0, _WIDTH / (root.times[side] or 1), side))
    height = _ROW * (1 + max((depth for _, _, _, _, depth in boxes), default=0))
    # User space is one box, beside which all of the kernel's would be pale.
    most = max((abs(f.own[1] - f.own[0]) for name, f, _, _, _ in boxes if name != USER), default=0) or 1
    drawn = (
        _box(name, frame, x, width, height - _ROW * (depth + 1), most)
        for name, frame, x, width, depth in boxes
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" role="img" '
        'style="min-width: 48rem; max-width: none" '
        f'aria-label="Differential flame graph" font-family="monospace" font-size="11">{"".join(drawn)}</svg>'
    )


def _tree(profile: Profile) -> _Frame:
    root = _Frame()
    for side, boots in enumerate((profile.baseline_boots, profile.boots)):
        for stack, time in profile.stacks(boots).items():
            frame = root
            frame.times[side] += time
            for name in stack if len(stack) <= _DEEPEST else (*stack[: _DEEPEST - 2], "...", stack[-1]):
                frame = frame.called.setdefault(name, _Frame())
                frame.times[side] += time
            frame.own[side] += time
    return root


def _boxes(
    name: str, frame: _Frame, x: float, depth: int, scale: float, side: int
) -> Iterator[tuple[str, _Frame, float, float, int]]:
    if (width := frame.times[side] * scale) >= _NARROWEST:
        yield name, frame, x, width, depth
        for inner, called in sorted(frame.called.items()):
            yield from _boxes(inner, called, x, depth + 1, scale, side)
            x += called.times[side] * scale


def _box(name: str, frame: _Frame, x: float, width: float, y: int, most: float) -> str:
    own, whole = frame.own[1] - frame.own[0], frame.times[1] - frame.times[0]
    strength = min(1, abs(own) / most) ** 0.7
    ends = zip(_GREY, _RED if own > 0 else _BLUE, strict=True)
    colour = "".join(f"{round(grey + (full - grey) * strength):02x}" for grey, full in ends)
    told = [name, meaning(name).what, f"itself {share(own)}, with what it calls {share(whole)}"]
    name, room = printable(name), int((width - 4) / _LETTER)
    label = name if len(name) <= room else f"{name[: room - 2]}.." if room > 3 else ""
    return (
        f"<g><title>{escape(printable(': '.join(filter(None, told))))}</title>"
        f'<rect x="{x:.1f}" y="{y}" width="{width - 0.5:.1f}" height="{_ROW - 1}" fill="#{colour}"/>'
        + f'<text x="{x + 3:.1f}" y="{y + _ROW - 5}">{escape(label)}</text>' * bool(label)
        + "</g>"
    )
