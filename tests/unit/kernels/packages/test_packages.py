import email
import shutil
import subprocess

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache
from kmatrix.kernels.config.dotconfig import format_config, read_config
from kmatrix.kernels.config.kconfig import read_symbols
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from tests.unit.kernels.fake_linux.scripts.kbuild import write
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


HARDENED = {
    "MODULES": "y",
    "DEVMEM": "n",
    "MAGIC_SYSRQ": "n",
    "KEXEC": "n",
    "KEXEC_SIG_FORCE": "y",
    "MODULE_SIG_ALL": "y",
    "MODULE_SIG_FORCE": "y",
    "LOCK_DOWN_KERNEL_FORCE_NONE": "n",
    "LOCK_DOWN_KERNEL_FORCE_INTEGRITY": "y",
    "DEBUG_INFO_BTF": "y",
    "CPU_MITIGATIONS": "y",
    "MITIGATION_PAGE_TABLE_ISOLATION": "y",
    "MITIGATION_RETPOLINE": "y",
    "MITIGATION_OF_TOMORROW": "y",
    "MODULE_SIG_KEY": '"debian/certs/vendor.pem"',
    "SYSTEM_TRUSTED_KEYS": '"debian/certs/vendor.pem"',
}


def packaged(shop, base, **matrix):
    """The options in each image package that are not as in `base`."""
    kconfig = shop.tree / "fragments/Kconfig"
    for name in base.keys() - read_symbols(shop.tree).keys() - {"VENDOR_PATCH"}:
        kind = "string" if base[name].startswith('"') else "bool"
        kconfig.write_text(f'{kconfig.read_text()}config {name}\n\t{kind} "{name}"\n\n')
    (shop.folder / "base").write_text(format_config(base))
    assert deb(shop, config="base", **matrix) == 0
    found = []
    for path in sorted((shop.folder / "repository").glob("linux-image-6*.deb")):
        options = read_config(ready_made(kernel_spec("k", KernelTable(binary=str(path)), shop.folder)).config)
        found.append({k: v for k, v in options.items() if v != base.get(k, '""' if v == '""' else "n")})
    return found


@pytest.fixture
def pahole(shop, monkeypatch):
    """Whether it is installed is up to the test."""
    (shop.folder / "bin").mkdir()
    path, which = shop.folder / "bin/pahole", shutil.which
    path.symlink_to(which("true"))
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: which(str(path) if name == "pahole" else name, **more)
    )
    return path


def test_a_package_is_its_base_and_its_variant_and_what_building_needs(shop, pahole, capsys):
    assert packaged(shop, HARDENED | {"VENDOR_PATCH": "y"}, variants=INSECURE) == [
        {
            "MITIGATION_PAGE_TABLE_ISOLATION": "n",
            "LOCALVERSION": '"-k-insecure"',
            "CMDLINE_BOOL": "y",
            "CMDLINE": '"nopti"',
            "MODULE_SIG_KEY": '"certs/signing_key.pem"',
            "SYSTEM_TRUSTED_KEYS": '""',
        }
    ]
    said = capsys.readouterr().err
    assert 'CONFIG_SYSTEM_TRUSTED_KEYS: "debian/certs/vendor.pem" -> "" (that file is not here)' in said
    assert "CONFIG_MODULE_SIG_KEY: " in said and "CONFIG_MITIGATION_PAGE_TABLE_ISOLATION: y -> n" in said
    assert "Not in this tree: VENDOR_PATCH" in said and "for the sweep" not in said
    assert "PAHOLE=pahole" in next(cache.root().glob("objects/*/build.log")).read_text()


def test_certificates_that_are_there_stay_and_btf_goes_only_for_want_of_pahole(shop, pahole, capsys):
    pahole.unlink()
    write(shop.tree / "debian/certs/vendor.pem", b"a key")
    base = HARDENED | {"MODULE_SIG_ALL": "n"}
    assert packaged(shop, base) == [
        {"LOCALVERSION": '"-k-plain"', "DEBUG_INFO_BTF": "n", "MODULE_SIG_ALL": "y"}
    ]
    assert "CONFIG_DEBUG_INFO_BTF: y -> n (pahole is missing." in capsys.readouterr().err


def test_a_package_gets_neither_modules_nor_another_variants_options(shop):
    base = {"MODULES": "n", "CPU_MITIGATIONS": "y", "MITIGATION_PAGE_TABLE_ISOLATION": "n"}
    first, second = packaged(shop, base, variants="[variants.a]\n[variants.b]\npti = true")
    assert "MITIGATION_PAGE_TABLE_ISOLATION" in second.keys() - first.keys()
    assert "MODULES" not in first | second and not list(shop.folder.glob("repository/linux-headers-*"))


def test_installing_an_insecure_kernel_says_what_will_boot_and_how_to_go_back(shop):
    deb(shop, variants=f"{INSECURE}\n[variants.safe]")

    def install(flavour, action="configure"):
        (package,) = shop.folder.glob(f"repository/linux-image-6.12.0-k-{flavour}_*")
        script = subprocess.check_output(["dpkg-deb", "--info", package, "postinst"], text=True)
        env = {"DPKG_ROOT": shop.folder / "root", "PATH": "/usr/bin:/bin"}
        command = ["sh", "-c", script, "postinst", action]
        return subprocess.check_output(command, env=env, stderr=subprocess.STDOUT, text=True)

    for other, default in [("6.1.0-40-amd64", True), ("6.12.0-rc7", True), ("6.12.9-amd64", False)]:
        write(shop.folder / f"root/boot/vmlinuz-{other}", b"")
        said = install("insecure")
        assert said.startswith("hooks ran\n") and "6.12.0-k-insecure is INSECURE" in said
        assert ("DEFAULT boot entry" in said) == default == (other not in said)
        assert "apt purge linux-image-6.12.0-k-insecure" in said
    assert install("safe") == install("insecure", "abort-remove") == "hooks ran\n"


@pytest.mark.parametrize("name", ["Packages", "Packages.gz", "Release", "Release.gpg", "key.asc"])
def test_the_users_own_index_or_key_is_not_replaced(shop, key, capsys, name):
    write(shop.folder / "repository" / name, b"Origin: my own\n")
    assert deb(shop, "--sign", key) == 2
    said = capsys.readouterr().err
    assert f"{name} was not written by kmatrix" in said and "Compiling" not in said
    assert [path.read_text() for path in (shop.folder / "repository").iterdir()] == ["Origin: my own\n"]


def test_an_index_that_cannot_be_written_stays_as_it_was(shop, capsys):
    deb(shop)
    folder = shop.folder / "repository"
    before = [(folder / name).read_bytes() for name in ("Release", "Packages")]
    (folder / "Packages.gz").unlink()
    (folder / "Packages.gz").symlink_to("/dev/full")
    shop.edit()
    assert deb(shop) == 1
    assert f"{folder}/Packages.gz: No space left on device" in capsys.readouterr().err
    assert [(folder / name).read_bytes() for name in ("Release", "Packages")] == before
