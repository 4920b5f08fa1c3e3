"""A folder that stands for the machine's /."""

from kmatrix.linux import sysfs
from tests.files import write_files


def fake_root(monkeypatch, folder, files=None):
    monkeypatch.setattr(sysfs, "ROOT", str(folder))
    return write_files(folder, files or {})
