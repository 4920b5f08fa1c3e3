import email
import subprocess

import pytest

from kmatrix.cli.main import main
from kmatrix.kernels.config import read_config
from kmatrix.kernels.ready_made import ready_made
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from tests.unit.kernels.signing import signing_key

VARIANTS = """
[variants.Safe_One]
pti = true
[variants.fast]
pti = false
[variants.insecure]
retpoline = false
compile_out = true
"""
INSECURE = "[variants.insecure]\npti = false\ncompile_out = true"


def deb(shop, *options, **matrix):
    return main(["deb", str(shop.matrix(**matrix)), "-o", str(shop.folder / "repository"), *options])


def index(shop):
    stanzas = (shop.folder / "repository/Packages").read_text().strip().split("\n\n")
    return [dict(email.message_from_string(stanza)) for stanza in stanzas]


def apt(shop, trust, *arguments):
    """apt with a state of its own, which knows only the repository."""
    state = shop.folder / "apt"
    (state / "lists/partial").mkdir(parents=True, exist_ok=True)
    (state / "status").touch()
    (state / "sources.list").write_text(f"deb [{trust}] file:{shop.folder}/repository ./\n")
    settings = {"Dir::Etc": state, "Dir::State": state, "Dir::Cache": state, "APT::Sandbox::User": "root"}
    settings["Dir::State::Status"] = state / "status"
    (state / "apt.conf").write_text("".join(f'{name} "{value}";\n' for name, value in settings.items()))
    env = {"APT_CONFIG": state / "apt.conf", "PATH": "/usr/bin:/bin"}
    for command in (["update", "--error-on=any"], ["--simulate", *arguments]):
        result = subprocess.run(["apt-get", *command], env=env, capture_output=True, text=True, check=True)
    return result.stdout


def test_each_cell_has_its_packages_with_its_parameters_built_in(shop, capsys):
    assert deb(shop, variants=VARIANTS) == 0
    out, err = capsys.readouterr()
    flavours = ["k-safe-one", "k-fast-insecure", "k-insecure"]
    assert out.split() == [f"linux-image-kmatrix-{flavour}" for flavour in flavours]
    assert "too small for an ordinary system" in err
    packages = {fields["Package"]: fields for fields in index(shop)}
    assert set(packages) == {
        f"linux-{part}-{middle}-{flavour}"
        for part in ("image", "headers")
        for middle in ("6.12.0", "kmatrix")
        for flavour in flavours
    }
    for flavour, built_in in zip(flavours, ("pti=on", "nopti", "nospectre_v2"), strict=True):
        fields = packages[f"linux-image-6.12.0-{flavour}"]
        table = KernelTable(binary=fields["Filename"])
        kernel = ready_made(kernel_spec("k", table, shop.folder / "repository"))
        assert kernel.release == f"6.12.0-{flavour}"
        assert read_config(kernel.config)["CMDLINE"] == f'"{built_in}"'
        assert ("DANGEROUS" in fields["Description"]) == flavour.endswith("-insecure")
    assert "Page-table isolation" in packages["linux-image-kmatrix-k-fast-insecure"]["Description"]
    assert "compiled out" in " ".join(packages["linux-image-6.12.0-k-insecure"]["Description"].split())


@pytest.mark.parametrize(
    "line",
    ["mitigations = false", 'cmdline = "mitigations=off"', 'kconfig = ["CONFIG_MITIGATION_RETPOLINE=n"]'],
)
def test_a_package_is_insecure_however_that_was_said(shop, capsys, line):
    assert deb(shop, variants=f"[variants.v]\n{line}") == 0
    assert capsys.readouterr().out == "linux-image-kmatrix-k-v-insecure\n"


def test_apt_upgrades_after_a_change_and_only_then(shop):
    deb(shop, variants=INSECURE)
    installed = index(shop)
    assert "Inst linux-image-6.12.0-k-insecure" in apt(
        shop, "trusted=yes", "install", "linux-image-kmatrix-k-insecure"
    )
    deb(shop, variants=INSECURE)
    assert index(shop) == installed

    stanzas = (
        f"Package: {f['Package']}\nStatus: install ok installed\nVersion: {f['Version']}\n" for f in installed
    )
    (shop.folder / "apt/status").write_text("".join(f"{stanza}Architecture: amd64\n\n" for stanza in stanzas))
    shop.edit()
    deb(shop, variants=INSECURE)
    upgrade = apt(shop, "trusted=yes", "upgrade")
    assert (
        "Inst linux-image-kmatrix-k-insecure" in upgrade and "Inst linux-image-6.12.0-k-insecure" in upgrade
    )


@pytest.fixture
def key():
    with signing_key() as name:
        yield name


def test_a_signed_repository(shop, key, capsys):
    assert deb(shop, "--sign", "nobody@localhost") == 2
    assert "Compiling" not in capsys.readouterr().err
    assert deb(shop, "--sign", key) == 0
    trust = f"signed-by={shop.folder}/repository/key.asc"
    assert trust in capsys.readouterr().err
    assert "Inst linux-headers-6.12.0-k-plain" in apt(shop, trust, "install", "linux-headers-kmatrix-k-plain")
    assert deb(shop) == 2
    assert "is signed" in capsys.readouterr().err


def test_what_cannot_be_packaged_is_refused_before_compiling(shop, capsys):
    assert deb(shop, variants="[variants.a_b]\n[variants.a-b]\npti = true") == 2
    assert deb(shop, kernel="""kconfig = ['CONFIG_LOCALVERSION="-Mine"']""") == 2
    err = capsys.readouterr().err
    assert "both be packaged as k-a-b" in err and "cannot end in -Mine" in err and "Compiling" not in err
