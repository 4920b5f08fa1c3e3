"""The words of a kernel command line, as the kernel reads them."""

import re


def split(text: str) -> tuple[str, ...]:
    """At spaces, except between double quotes."""
    return tuple(re.findall(r'(?:[^\s"]|"[^"]*")+', text))


def key(word: str) -> str:
    """A parameter's name. The kernel takes - and _ for the same."""
    return word.partition("=")[0].strip('"').replace("-", "_")


def plain(word: str) -> str:
    """One spelling for those that the kernel takes for the same."""
    _, equals, value = word.replace('"', "").partition("=")
    return key(word) + equals + value
