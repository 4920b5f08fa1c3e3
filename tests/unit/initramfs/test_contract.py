import ast
import re
import subprocess
import sys

import pytest

from kmatrix.agent.workloads import shell
from kmatrix.host.files import resource
from kmatrix.initramfs import contract
from kmatrix.initramfs.agent_files import agent_sources, standard_modules
from kmatrix.initramfs.contract import breaches, missing_devices
from tests.unit.initramfs.small_rootfs import FOLDER, LIBRARY, extension, link, program, small_rootfs, text


@pytest.fixture
def files():
    return small_rootfs()


@pytest.fixture
def elf(tmp_path):
    """Links an empty shared object, with the note in which glibc names its oldest kernel."""

    def build(name, *options, kernel=(3, 2)):
        source = f"""
            .section .note.ABI-tag, "a", @note
            .long 4, 16, 1
            .asciz "GNU"
            .long 0, {kernel[0]}, {kernel[1]}, 0
        """
        command = ["gcc", "-nostdlib", "-Wl,--no-as-needed", "-L.", "-o", name, "-x", "assembler", "-"]
        subprocess.run([*command, *(options or ["-shared"])], input=source.encode(), cwd=tmp_path, check=True)
        return program((tmp_path / name).read_bytes())

    return build


def test_a_complete_one_has_no_breach(files):
    assert breaches(files) + missing_devices(files) == []


def test_all_that_is_missing_is_named_at_once(files):
    for path in ("/sbin/kexec", "/bin/mount", extension("zlib"), f"{LIBRARY}/json.pyc", "/proc"):
        del files[path]
    assert breaches(files) == [
        "programs are missing: kexec, mount",
        "Python modules are missing: json, zlib",
        "folders are missing, or are links: /proc",
    ]


@pytest.mark.parametrize("kexec", [link("nowhere"), link("kexec"), text(), program(b""), FOLDER])
def test_a_name_that_cannot_be_run_is_no_program(files, kexec):
    files["/sbin/kexec"] = kexec
    assert breaches(files) == ["programs are missing: kexec"]


def test_a_merged_usr_will_do(files):
    files = {re.sub(r"^/(s?bin|lib)\b", r"/usr/\1", path): file for path, file in files.items()}
    files |= {"/bin": link("usr/bin"), "/sbin": link("/usr/sbin"), "/lib": link("usr/lib")}
    assert breaches(files) == []


def test_modprobe_has_to_be_where_the_kernel_looks(files):
    files["/bin/modprobe"] = files.pop("/sbin/modprobe")
    assert breaches(files) == ["/sbin/modprobe is missing"]


def test_busybox_has_to_read_compressed_modules(files):
    files["/bin/busybox"] = program(b"BusyBox v1.37.0\0no gzip magic\0")
    assert breaches(files) == ["modprobe cannot read .ko.xz files: BusyBox lacks CONFIG_FEATURE_SEAMLESS_XZ"]


@pytest.mark.parametrize("console", [{}, {"/dev/console": text()}])
def test_the_console_has_to_be_a_device(files, console):
    del files["/dev/console"]
    assert missing_devices(files | console) == [
        "the device node /dev/console is missing (character device 5:1)"
    ]


def test_an_old_python_is_refused(files):
    files["/usr/bin/python3"] = link("python3.9")
    files = {path.replace("3.12", "3.9"): file for path, file in files.items()}
    assert breaches(files) == ["Python is 3.9, and the agent needs 3.11 or later"]


def test_the_library_of_another_python_does_not_count(files):
    files = {path.replace(LIBRARY, "/usr/lib/python3.13"): file for path, file in files.items()}
    assert breaches(files) == ["Python's standard library is missing"]


def test_a_wrapper_needs_its_c_module(files):
    del files[extension("_posixsubprocess")], files[extension("_sha2")]
    assert breaches(files) == ["Python modules are missing: _posixsubprocess, _sha2 or _sha256 or _hashlib"]


@pytest.mark.parametrize("holder", ["/usr/bin/python3.12", "/usr/lib/libpython3.12.so.1.0"])
def test_a_module_may_be_linked_into_python(files, holder):
    del files[extension("zlib")]
    files[holder] = program(b"\0zlib\0")
    assert breaches(files) == ["Python modules are missing: zlib"]
    files[holder] = program(b"\0PyInit_zlib\0")
    assert breaches(files) == []


def test_libraries_are_followed_from_python_modules_on(files, elf):
    libc = elf("libc.so.6")
    files["/lib/libz.so.1"] = elf("libz.so.1", "-shared", "-l:libc.so.6")
    files[extension("zlib")] = elf("zlib.so", "-shared", "-l:libz.so.1")
    assert breaches(files) == ["the library libc.so.6 is missing, needed by: /lib/libz.so.1"]
    assert breaches(files | {"/lib/libc.so.6": libc}) == []


def test_the_loader_has_to_be_at_its_very_path(files, elf):
    files["/sbin/kexec"] = elf("kexec", "-pie", "-Wl,-e0,--dynamic-linker=/lib64/ld.so")
    files["/lib/ld.so"] = elf("ld.so")
    assert breaches(files) == ["the library /lib64/ld.so is missing, needed by: /sbin/kexec"]
    assert breaches(files | {"/lib64": link("lib")}) == []


def test_programs_have_to_run_on_the_oldest_kernel(files, elf):
    files["/sbin/kexec"] = elf("kexec", kernel=(4, 15))
    assert breaches(files) == []
    files["/sbin/kexec"] = elf("kexec", kernel=(4, 16))
    assert breaches(files) == ["built for Linux 4.16 and later, not for 4.15: /sbin/kexec"]


def test_programs_have_to_be_for_x86_64(files, elf):
    files["/sbin/kexec"] = elf("kexec", "-shared", "-m32")
    assert breaches(files) == ["not built for x86-64: /sbin/kexec"]


def test_the_agent_runs_no_program_beyond_the_contract():
    run = set()
    # The one runs on an installed system, and the other brings its program along in a pack.
    apart = ("installed", "profile")
    for source in (source for source in agent_sources() if source.parent.name not in apart):
        for node in ast.walk(ast.parse(source.read_bytes())):
            starters = ("programs.run", "subprocess.run", "subprocess.Popen")
            if isinstance(node, ast.Call) and ast.unparse(node.func) in starters:
                first = node.args[0].elts[0] if isinstance(node.args[0], ast.List) else node.args[0]
                if source.name != "programs.py":
                    run.add(ast.literal_eval(first))  # a name that is computed could be any
    assert {"kexec", "chroot", "/bin/sh"} <= run <= {*contract.PROGRAMS, *contract.FIXED_PATHS}


def test_init_runs_no_program_beyond_the_contract():
    commands, functions = shell.parse(resource("overlay/init").read_text())
    built_in = {":", "[", "echo", "exec", "exit", "export", "printf", "read", "true"}
    run = {command.words[0] for command in commands if command.words} - built_in - functions
    assert {"cat", "mount", "python3"} <= run <= set(contract.PROGRAMS)


def test_buildroots_busybox_is_given_each_program():
    fragment = resource("buildroot-external/board/kmatrix/busybox.fragment").read_text().splitlines()
    applets = set(contract.PROGRAMS) - {"python3", "kexec", "sh"}
    assert {f"CONFIG_{name.upper()}=y" for name in applets} <= set(fragment)


def test_the_agents_imports_need_no_c_module_beyond_the_contract():
    script = """if True:
        import importlib.machinery, sys
        allowed, wanted = sys.argv[1].split("|"), sys.argv[2:]
        loader = importlib.machinery.ExtensionFileLoader
        create = loader.create_module

        def create_if_allowed(self, spec):
            if spec.name not in allowed:
                raise ImportError(spec.name)
            return create(self, spec)

        loader.create_module = create_if_allowed
        for name in wanted:
            __import__(name)
    """
    command = [sys.executable, "-IS", "-c", script, "|".join(contract.python_modules()), *standard_modules()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_manual_gives_the_contract():
    quoted = set(re.findall(r"`([^`\n]+)`", resource("docs/buildroot.md").read_text()))
    assert {*contract.PROGRAMS, *contract.FIXED_PATHS, *contract.FOLDERS, *contract.DEVICE_NODES} <= quoted
