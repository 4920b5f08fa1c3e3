import functools
import http.server
import os
import shutil
import threading

import pytest

from kmatrix.host import cache, inventory
from kmatrix.host.errors import BadInput, Failure
from tests.unit.kernels.workshop import compiled

PATCH = """\
Subject: a change

--- a/kernel/fork.c
+++ b/kernel/fork.c
@@ -1,2 +1,2 @@
 const char *fork_file = __FILE__;
-int fork_n = 1;
+int fork_n = {};
"""


def snapshot(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


@pytest.mark.parametrize("repository", [False, True])
def test_a_folder_is_left_alone_and_only_its_edit_is_compiled(shop, capsys, repository):
    if repository:
        shop.commit()
    before = snapshot(shop.tree)
    first = shop.kernel()
    assert snapshot(shop.tree) == before
    assert compiled(capsys) == [2]

    os.utime(shop.tree / "kernel/main.c")
    (shop.tree / "kernel/main.o").write_text("left by a build in the folder")
    (shop.tree / ".config").write_text("CONFIG_SOUND=y\n")
    assert shop.kernel() == first

    shop.edit()
    edited = shop.kernel()
    assert compiled(capsys) == [1]
    assert edited.version != first.version and edited.origin["files"] != first.origin["files"]

    (shop.tree / "kernel/new.c").write_text("int untracked;\n")
    (shop.tree / "kernel/main.c").unlink()
    shop.kernel()
    assert compiled(capsys) == [1]
    assert {p.name for p in cache.root().glob("copies/*/linux/kernel/*")} == {"fork.c", "new.c"}


def test_a_cache_inside_the_folder_is_no_part_of_it(shop, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(shop.tree / "cache"))
    assert shop.kernel() == shop.kernel()


@pytest.mark.parametrize("link", ["kernel/fork.c", "kernel"])
def test_an_edit_to_code_that_is_linked_in_from_outside_is_compiled(shop, capsys, link):
    (shop.tree / ".gitignore").unlink()
    (shop.tree / "drivers").mkdir()
    (shop.tree / "drivers/mine").symlink_to((shop.tree / link).rename(shop.folder / "outside"))
    (shop.tree / link).symlink_to(os.path.relpath(shop.tree / "drivers/mine", (shop.tree / link).parent))
    first = shop.kernel()
    shop.edit()
    assert shop.kernel().image.read_bytes() != first.image.read_bytes()
    assert compiled(capsys) == [2, 1]


@pytest.mark.parametrize("link", ["kernel/fork.c", "kernel"])
@pytest.mark.parametrize("source", ["git:linux", "linux.tar.xz"])
def test_so_is_an_edit_to_what_a_commit_or_a_tarball_links_to(shop, capsys, source, link):
    (shop.tree / "drivers").mkdir()
    (shop.tree / "drivers/mine").symlink_to((shop.tree / link).rename(shop.folder / "outside"))
    (shop.tree / link).symlink_to(os.path.relpath(shop.tree / "drivers/mine", (shop.tree / link).parent))
    (shop.tree / "drivers/gone").symlink_to(shop.folder / "nothing")
    (shop.tree / "drivers/everything").symlink_to("/")
    (shop.tree / ".gitignore").unlink()
    shop.commit()
    shop.tarball()
    first = shop.kernel(source=source)
    assert shop.kernel(source=source) == first
    shop.edit()
    assert shop.kernel(source=source).image.read_bytes() != first.image.read_bytes()
    assert compiled(capsys) == [2, 1]


def test_and_to_what_a_patch_links_to(shop):
    shop.commit()
    fork = shop.tree / "kernel/fork.c"
    fork.symlink_to(fork.rename(shop.folder / "outside.c"))
    (shop.folder / "link.patch").write_text(shop.git("diff") + "\n")
    first = shop.kernel('patches = ["link.patch"]', source="git:linux").image.read_bytes()
    shop.edit()
    assert shop.kernel('patches = ["link.patch"]', source="git:linux").image.read_bytes() != first


def test_an_edit_with_an_old_date_is_compiled(shop, capsys):
    shop.kernel()
    shop.edit()
    os.utime(shop.tree / "kernel/fork.c", (0, 0))
    shop.kernel()
    assert compiled(capsys) == [2, 1]


def test_git_refs_and_a_move_to_a_nearby_commit(shop, capsys):
    first = shop.commit()
    shop.git("tag", "v1")
    shop.edit()
    second = shop.commit()
    shop.edit()  # not committed, so in no ref
    assert shop.kernel(source="git:linux#v1").origin["commit"] == first
    assert shop.kernel(source=f"git:file://{shop.tree}#main").origin["commit"] == second
    assert shop.kernel(source=f"git:linux#{first[:8]}").origin["commit"] == first
    assert compiled(capsys) == [2, 2]
    third = shop.commit()
    assert shop.kernel(source="git:linux#main").origin["commit"] == third
    assert compiled(capsys) == [1]
    with pytest.raises(BadInput, match="has no commit nonesuch"):
        shop.kernel(source="git:linux#nonesuch")


def test_a_branch_that_cannot_be_fetched_is_used_as_last_seen(shop, capsys):
    shop.commit()
    first = shop.kernel(source=f"git:file://{shop.tree}#main")
    shutil.rmtree(shop.tree)
    assert shop.kernel(source=f"git:file://{shop.tree}#main") == first
    assert "as it was last fetched" in capsys.readouterr().err


def test_a_tarball_is_unpacked_once(shop, capsys):
    shop.tarball("linux.tar.gz")
    shop.kernel(source="linux.tar.gz")
    shop.kernel('kconfig = ["CONFIG_SOUND=y"]', source="linux.tar.gz")
    assert capsys.readouterr().err.count("Unpacking") == 1


def test_what_is_no_tree_is_refused(shop):
    (shop.folder / "cut.tar.xz").write_bytes(shop.tarball().read_bytes()[:500])
    with pytest.raises(BadInput, match="cannot be unpacked"):
        shop.kernel(source="cut.tar.xz")
    with pytest.raises(BadInput, match="not a Linux tree"):
        shop.kernel(source="linux/kernel")
    (shop.tree / "Makefile").unlink()
    with pytest.raises(BadInput, match="has no Makefile"):
        shop.kernel(source=shop.tarball())
    assert inventory.entries("trees") == []


@pytest.mark.parametrize("source", ["linux", "linux.tar.xz"])
def test_patches_change_only_a_copy_and_compile_only_their_files(shop, capsys, source):
    shop.tarball()
    images = set()
    for value in (2, 3):
        (shop.folder / "a.patch").write_text(PATCH.format(value))
        images.add(shop.kernel('patches = ["a.patch"]', source=source).image.read_bytes())
    assert compiled(capsys) == [2, 1]
    assert len(images | {shop.kernel(source=source).image.read_bytes()}) == 3
    for original in (shop.tree, *cache.root().glob("trees/*/linux")):
        assert "fork_n = 1" in (original / "kernel/fork.c").read_text()
    with pytest.raises(BadInput, match=r"a.patch does not apply(.|\n)*FAILED"):
        shop.kernel('patches = ["a.patch", "a.patch"]', source=source)


def test_a_patch_can_add_rename_and_delete(shop):
    shop.commit()
    shop.git("mv", "kernel/fork.c", "kernel/clone.c")
    shop.git("rm", "-q", "kernel/main.c")
    (shop.tree / "kernel/new.c").write_text("int added;\n")
    shop.commit()
    (shop.folder / "a.patch").write_text(shop.git("format-patch", "-1", "-M", "--stdout") + "\n")
    shop.git("tag", "base", "HEAD^")
    shop.kernel('patches = ["a.patch"]', source="git:linux#base")
    assert sorted(p.name for p in cache.root().glob("copies/*/linux/kernel/*")) == ["clone.c", "new.c"]


@pytest.fixture
def site(shop, monkeypatch):
    """A local kernel.org with Linux 6.12.60."""
    folder = shop.folder / "site/v6.x"
    folder.mkdir(parents=True)
    tarball = shop.tarball().rename(folder / "linux-6.12.60.tar.xz")
    (folder / "sha256sums.asc").write_text(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n"
        f"{'0' * 64}  linux-6.12.60.tar.gz\n{cache.file_digest(tarball)}  {tarball.name}\n"
        f"{'1' * 64}  linux-6.12.9.tar.xz\n"
    )
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.setenv("KMATRIX_KERNEL_ORG", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_kernel_org_is_needed_only_once(shop, site):
    kernel = shop.kernel(source="kernel.org:6.12.60")
    assert kernel.origin["sha256"] == cache.file_digest(site / "linux-6.12.60.tar.xz")
    shutil.rmtree(site)
    assert shop.kernel(source="kernel.org:6.12.60") == kernel


def test_kernel_org_refuses_another_tarball_than_the_published(shop, site):
    shop.edit()
    shop.tarball().rename(site / "linux-6.12.60.tar.xz")
    with pytest.raises(Failure, match="not the published"):
        shop.kernel(source="kernel.org:6.12.60")
    assert not list(cache.root().rglob("*.tar.xz"))


def test_kernel_org_names_the_newest_release(shop, site):
    with pytest.raises(BadInput, match=r"lists no Linux 6\.12\.600") as caught:
        shop.kernel(source="kernel.org:6.12.600")
    assert "6.12.60" in caught.value.hint
    with pytest.raises(BadInput, match=r"v9\.x/sha256sums\.asc does not exist"):
        shop.kernel(source="kernel.org:9.1")


def release(shop, site, version):
    shop.edit()
    tarball = shop.tarball().rename(site / f"linux-{version}.tar.xz")
    with (site / "sha256sums.asc").open("a") as listing:
        listing.write(f"{cache.file_digest(tarball)}  {tarball.name}\n")


def test_a_series_of_kernel_org_is_followed_and_never_goes_back(shop, site, capsys):
    def version():
        return shop.kernel(source="kernel.org:6.12.*").origin["version"]

    for other in ("6.1.200", "6.120.1", "6.13"):
        release(shop, site, other)
    lagging = (site / "sha256sums.asc").read_text()
    assert version() == version() == "6.12.60"
    release(shop, site, "6.12.100")
    assert version() == "6.12.100"
    assert len(compiled(capsys)) == 2
    (site / "sha256sums.asc").write_text(lagging)
    assert version() == "6.12.100"
    assert shop.kernel(source="kernel.org:6.13.*").origin["version"] == "6.13"
    with pytest.raises(BadInput, match=r"lists no Linux 6\.11"):
        shop.kernel(source="kernel.org:6.11.*")
    shutil.rmtree(site)
    assert version() == "6.12.100"
    assert "6.12.100 is taken for the newest" in capsys.readouterr().err


def test_the_newest_of_a_series_is_checked_too(shop, site):
    (site / "linux-6.12.60.tar.xz").write_bytes(b"something else")
    with pytest.raises(Failure, match="not the published"):
        shop.kernel(source="kernel.org:6.12.*")
