import json
import tomllib

import pytest

from kmatrix.cli.main import main
from kmatrix.host.errors import BadInput
from kmatrix.plan.kernel_spec import BzImage, Folder, Git, KernelTable, kernel_spec
from kmatrix.plan.load import load_matrix
from kmatrix.plan.spellings import undot

OTHER = '[kernels.base]\nsource = "kernel.org:6.12"\n'
SPELLINGS = [
    ("k", f'{OTHER}[kernels.k]  # the one under test\nsource = "gone"\nconfig = "qemu"\n'),
    ("k", f'{OTHER}[kernels.k]\nsource = """gone"""\nconfig = "qemu"'.replace("\n", "\r\n")),
    ("k", f"[kernels.k]\nconfig = 'qemu'\n[kernels.k.toolchain]\nllvm = true\n{OTHER}"),
    ("k", f"[kernels.k.toolchain]\nllvm = true\n{OTHER}"),
    ("k", f"[kernels.k]\nsource = 'gone'\n[variants.a]\n{OTHER}[kernels.k.toolchain]\nllvm = true\n"),
    ("k", '[kernels]\nbase = { source = "kernel.org:6.12" }\nk = { source = "gone", config = "qemu" }\n'),
    ("k", '[kernels]\nbase = { source = "kernel.org:6.12" }\nk = { binary = "gone", modules = "gone" }\n'),
    ("k", 'kernels.k.source = "gone"\nkernels.base.source = "kernel.org:6.12"\nkernels.k.config = "qemu"\n'),
    ("k", f'{OTHER}[kernels.k]\nbinary = ["gone.deb"]\n'),
    ("6.12", f'[kernels.6.1]\nsource = "kernel.org:6.1"\n{OTHER}[kernels.6.12]\nsource = "gone"\n'),
    ("6.12", f'{OTHER}[kernels."6.12"]\nsource = "gone"\n'),
]


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    """It lies in a folder below the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ci").mkdir()
    (path := tmp_path / "ci/matrix.toml").write_text(SPELLINGS[0][1])
    return path


def kernels(matrix):
    return {cell.kernel.name: cell.kernel for cell in matrix.cells}


@pytest.mark.parametrize(("name", "text"), SPELLINGS)
def test_the_stored_matrix_has_the_new_source_and_no_password(matrix, name, text):
    matrix.write_bytes(text.encode())
    loaded = load_matrix(matrix, {name: 'git:https://me:hush" hush@example.org/linux#v1'})
    assert kernels(loaded)[name].source == Git("https://example.org/linux", "v1", "me:hush%22%20hush")
    assert "hush" not in loaded.text and "gone" not in loaded.text
    stored = undot(tomllib.loads(loaded.text)["kernels"], KernelTable.model_fields)
    assert stored[name]["source"] == kernels(loaded)[name].text == "git:https://example.org/linux#v1"

    matrix.write_bytes(loaded.text.encode())
    again = load_matrix(matrix)
    assert again.seed == loaded.seed
    assert [(k.text, k.config, k.toolchain) for k in kernels(again).values()] == [
        (k.text, k.config, k.toolchain) for k in kernels(loaded).values()
    ]


def test_only_its_path_starts_from_the_working_directory(matrix, tmp_path):
    (tmp_path / "a=b").mkdir()
    for name in ("ci/a.patch", "bzImage"):
        (tmp_path / name).touch()
    matrix.write_text('[kernels.k]\nsource = "gone"\npatches = ["a.patch"]\n[kernels.r]\nbinary = "gone"')
    loaded = kernels(load_matrix(matrix, {"k": "a=b", "r": "bzImage"}))
    assert loaded["k"].source == Folder(tmp_path / "a=b")
    assert loaded["k"].patches[0].path == tmp_path / "ci/a.patch"
    assert loaded["r"].binary == BzImage(tmp_path / "bzImage")


def test_plan_shows_each_replacement(matrix, capsys):
    flags = ["--kernel", "k=kernel.org:6.6", "--kernel=base=debian:linux-source-6.1"]
    assert main(["plan", str(matrix), "--json", *flags]) == 0
    shown = json.loads(capsys.readouterr().out)["kernels"]
    assert shown == {"base": "debian:linux-source-6.1", "k": "kernel.org:6.6"}


@pytest.mark.parametrize("command", [["plan"], ["build", "-o", "out"], ["smoke", "-o", "out"]])
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["patch=git:."], "no kernel patch\nIts kernels are base, k."),
        (["k"], "NAME=SOURCE"),
        (["k="], "NAME=SOURCE"),
        (["git:https://me:hush=@example.org/linux"], "NAME=SOURCE"),
        (["k=host", "k=host"], "names k twice"),
        (["k=git:.#"], "the revision is empty"),
        (["k=git:.#main..HEAD"], '--kernel k: "main..HEAD" is a range'),
        (["k=git:ci"], "git cannot read"),
        (["k=nowhere"], "nowhere does not exist"),
    ],
)
def test_a_bad_one_is_refused_before_any_work(matrix, capsys, command, words, said):
    assert main([*command, str(matrix), *(f"--kernel={word}" for word in words)]) == 2
    err = capsys.readouterr().err
    assert all(line in err for line in said.splitlines()) and "hush" not in err
    assert not matrix.parents[1].joinpath("out").exists()


@pytest.mark.parametrize("place", [".", "https://example.org/linux"])
@pytest.mark.parametrize(
    "ref", ["a..b", "a...b", "a..", "..b", "a^!", "a^@", "a^-", "a^-2", "^a", "a@{1}..b"]
)
def test_a_range_is_refused(tmp_path, place, ref):
    with pytest.raises(BadInput, match="is a range"):
        kernel_spec("k", KernelTable(source=f"git:{place}#{ref}"), tmp_path)


@pytest.mark.parametrize("ref", ["HEAD~3", "main^", "main@{1}", "+main", "a:b", "a b", "--all"])
def test_a_server_is_asked_only_for_a_name(tmp_path, ref):
    with pytest.raises(BadInput, match=r"cannot be fetched|is not a revision"):
        kernel_spec("k", KernelTable(source=f"git:https://example.org/linux#{ref}"), tmp_path)
