"""Importing the agent without compiling the methods of its dataclasses and named tuples on every boot.

Bytecode files leave those out, so the build runs this module with the image's own Python to store them. Each
is looked up by its whole source, and one that was not stored is compiled as ever. Nothing is stored for a
user's root file system, whose Python the build does not run.
"""

import collections
import gc
import importlib
import marshal
import sys
from collections.abc import Callable
from types import CodeType, ModuleType

_STORED = __file__.removesuffix(".py") + ".marshal"


class _LateInspect(ModuleType):
    """`inspect` is a fifth of all imports, and `dataclasses` may want it only to make up docstrings."""

    @staticmethod
    def signature(_: object, **options: object) -> str:
        return ""

    def __getattr__(self, name: str) -> object:
        if name.startswith("__"):  # the import statement itself asks for these
            raise AttributeError(name)
        return getattr(importlib.import_module("inspect"), name)


def import_agent() -> ModuleType:
    try:
        with open(_STORED, "rb") as file:
            code = marshal.loads(file.read())
    except FileNotFoundError:
        code = {}
    # Imports leave next to no garbage, and what they make stays to the end.
    gc.disable()
    agent = _import_with(lambda source, _: code.get(source, source))
    gc.freeze()
    gc.enable()
    return agent


def store() -> None:
    """In a process that has not imported the agent yet."""
    code: dict[str, CodeType] = {}
    _import_with(lambda source, mode: code.setdefault(source, compile(source, "<string>", mode)))
    with open(_STORED, "wb") as file:
        marshal.dump(code, file)


def _import_with(code_for: Callable[[str, str], CodeType | str]) -> ModuleType:
    """A name in a module hides the built-in function from that module alone."""
    sys.modules["inspect"] = _LateInspect("inspect")
    import dataclasses

    del sys.modules["inspect"]
    vars(dataclasses)["exec"] = lambda source, *scopes: exec(code_for(source, "exec"), *scopes)
    vars(collections)["eval"] = lambda source, *scopes: eval(code_for(source, "eval"), *scopes)
    agent = importlib.import_module("kmatrix.agent.main")
    del vars(dataclasses)["exec"], vars(collections)["eval"]
    return agent
