import subprocess

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache
from kmatrix.host.urls import split_login
from kmatrix.kernels.sources.git import find_commit
from kmatrix.plan.kernel_spec import Git
from kmatrix.plan.load import load_matrix
from tests.unit.host.servers import PASSWORD, guarded, leaks


def git_backend(request):
    path, _, query = request.path.partition("?")
    env = {
        "GIT_PROJECT_ROOT": request.directory,
        "GIT_HTTP_EXPORT_ALL": "1",
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "REQUEST_METHOD": request.command,
        "CONTENT_TYPE": request.headers["Content-Type"] or "",
    }
    body = request.rfile.read(int(request.headers["Content-Length"] or 0))
    answer = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True).stdout
    request.wfile.write(b"HTTP/1.0 200 OK\r\n" + answer)


@pytest.mark.parametrize("password", [PASSWORD, f"it's/a#p@ss-{PASSWORD}"])
def test_a_git_password_serves_the_fetch_and_nothing_else(shop, monkeypatch, capsys, password):
    commit = shop.commit()
    (home := shop.folder / "home").mkdir()
    (home / ".gitconfig").write_text("[credential]\nhelper = store\n[core]\nlogAllRefUpdates = always\n")
    monkeypatch.setenv("HOME", str(home))
    with guarded(shop.folder, monkeypatch, password, git_backend) as url:
        public = f"git:http://{url.rpartition('@')[2]}/linux#main"
        kernel = shop.kernel(source=f"git:{url}/linux#main")
        assert (kernel.origin["commit"], kernel.origin["source"]) == (commit, public)
        assert main(["cache", "explain", str(shop.matrix(source=f"git:{url}/linux#nonesuch"))]) == 2
        assert main(["cache", "explain", str(shop.matrix(source=f"git:{url.replace('me:', 'you:')}/a"))]) == 1
    path = shop.matrix(source=f"git:{url}/linux#main")
    for command in (["plan"], ["plan", "--json"], ["cache", "explain"]):
        assert main([*command, str(path)]) == 0
    matrix = load_matrix(path)
    said = "".join(capsys.readouterr())
    assert public in said and "as it was last fetched" in said
    assert PASSWORD not in said + repr(matrix) and leaks(cache.root()) == leaks(home) == []
    without = load_matrix(shop.matrix(source=public))
    assert (matrix.text, matrix.seed) == (without.text, without.seed)


def test_git_gets_its_settings_and_a_helpers_token_from_the_environment(shop, monkeypatch):
    commit = shop.commit()
    settings = {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": "credential.helper",
        "GIT_CONFIG_VALUE_0": "!f() { echo username=me; echo password=$TOKEN; }; f",
        "TOKEN": PASSWORD,
        "GIT_SSH_COMMAND": """sh -c 'for last; do :; done; exec sh -c "$last"' """,
        "GIT_SSH_VARIANT": "ssh",
        "GIT_DIR": str(shop.folder / "of a hook"),
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with guarded(shop.folder, monkeypatch, PASSWORD, git_backend) as url:
        server = url.rpartition("@")[2]
        for source in (f"http://{server}/linux", f"ssh://{server}{shop.tree}"):
            assert find_commit(Git(source, "main")).id == commit


def test_a_name_for_ssh_is_no_secret(shop):
    source = "git:ssh://git@example.org/linux.git#v1"
    matrix = load_matrix(shop.matrix(source=source))
    assert matrix.cells[0].kernel.source.url == "ssh://git@example.org/linux.git" and source in matrix.text


@pytest.mark.parametrize(
    "line",
    [
        f'source = "https://me:{PASSWORD}@example.org/linux.tar.xz"',
        f'binary = "https://me:{PASSWORD}@example.org/linux.deb"',
        f"source = git:https://me:{PASSWORD}{'x' * 200}@example.org/linux",
        f'source = "linux"\nkconfig = "https://me:{PASSWORD}{"x" * 200}@example.org"',
    ],
    ids=["source", "binary", "no quotes", "wrong type"],
)
def test_an_error_in_the_matrix_quotes_no_password(shop, capsys, line):
    (shop.folder / "bad.toml").write_text(f"[kernels.k]\n{line}\n")
    assert main(["plan", str(shop.folder / "bad.toml")]) == 2
    said = capsys.readouterr().err
    assert "https://" in said and PASSWORD not in said


def test_plan_masks_a_secret_parameter(shop, capsys):
    variant = f'[variants.v]\ncmdline = "db.password={PASSWORD}"\nkconfig = ["CONFIG_SECRETMEM=y"]'
    assert main(["plan", str(shop.matrix(variants=variant))]) == 0
    said = capsys.readouterr().out
    assert "db.password=***" in said and "CONFIG_SECRETMEM=y" in said


@pytest.mark.parametrize(
    ("url", "public", "login"),
    [
        ("https://token@example.org/a", "https://example.org/a", "token"),
        ("https://me:p%40ss@example.org/a@b", "https://example.org/a@b", "me:p%40ss"),
        ("https://me:p@ss/word@host/a", "https://host/a", "me:p%40ss%2Fword"),
        ("https://example.org:8443/a@b", "https://example.org:8443/a@b", ""),
    ],
)
def test_where_a_urls_credentials_end(url, public, login):
    assert split_login(url) == (public, login)


def test_a_mirror_of_kernel_org_may_ask_for_a_password(shop, monkeypatch, capsys):
    (folder := shop.folder / "site/v6.x").mkdir(parents=True)
    tarball = shop.tarball().rename(folder / "linux-6.12.tar.xz")
    (folder / "sha256sums.asc").write_text(f"{cache.file_digest(tarball)}  {tarball.name}\n")
    with guarded(folder.parent, monkeypatch) as url:
        monkeypatch.setenv("KMATRIX_KERNEL_ORG", url)
        assert shop.kernel(source="kernel.org:6.12").release == "6.12.0"
        assert main(["cache", "explain", str(shop.matrix(source="kernel.org:9.1"))]) == 2
    assert leaks(cache.root()) == [] and PASSWORD not in capsys.readouterr().err
