"""The system that a workload meets: whole, new each time, and the same in `try` as in a sweep."""

import json
import re
import subprocess

import pytest

from kmatrix.results.opening import load_history
from tests.system import harness

# What it prints has to be the same wherever it runs.
LOOK = """
setup = '''
test "$(seq 9 | sort /dev/stdin | cat /dev/fd/0 | wc -l)" = 9
echo out > /dev/stdout
: > /dev/stderr
(exec 3<> /dev/ptmx; ls /dev/pts/0)
hostname; hostname -i
stat -f -c '%n %t' /dev/shm /sys/fs/cgroup /var/tmp
stat -c '%n %a' /tmp /var/tmp /dev/shm /run/lock /dev/null
ls -A . /tmp /var/tmp /dev/shm /run /home /srv
echo "$PATH" $(id -u) $(ulimit -n) $(ulimit -s) $(readlink /bin/sh) $(readlink /var/run)
for folder in / /etc /var /var/run /var/tmp /home /root /srv /tmp /dev/shm /bin /usr /lib $KMATRIX_FILES; do
    if touch $folder/litter 2> /dev/null; then echo wrote $folder; fi
done
'''
command = "timeout 60 true"
"""
# BusyBox has no command for this.
IPC = """
#include <fcntl.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
int main(void) {
    return shmget(1, 4096, IPC_CREAT) < 0 || semget(1, 1, IPC_CREAT) < 0 || msgget(1, IPC_CREAT) < 0;
}
"""
WORKLOADS = f"""
[workload.first]
{LOOK}
[workload.spoils]
files = ["ipc.c"]
program = "ipc"
setup = '''
ipc
touch /dev/mqueue/litter || true
mkdir /dev/litter /sys/fs/cgroup/litter /sys/fs/cgroup/litter/inner
(ulimit -x unlimited; setsid sh -c 'echo $$ > /sys/fs/cgroup/litter/inner/cgroup.procs; exec sleep 999' &)
mount -t tmpfs litter /mnt
mount -t tmpfs litter /sys/kernel
mknod /dev/litter/disk b 7 0
hostname litter
rm -rf /etc/* /var/* /dev/urandom /dev/stdin
chmod 600 /dev/null
'''
command = "rm /dev/kmsg; echo litter > /dev/kmsg; mount -o remount,ro /sys"

[workload.fills]
command = '''
mkdir /tmp/d
seq 999999 | sed "s|^|/tmp/d/$(printf %0200d 0)|" | head -n $(($(stat -f -c %d /tmp) - 9)) | xargs touch
for f in /dev/f /dev/shm/f /var/f /tmp/f; do dd if=/dev/zero of=$f bs=1M; done
true
'''

[workload.after]
command = '''
set -e
test -z "$(ls /dev /dev/mqueue /sys/fs/cgroup | grep litter; grep -h litter /proc/1/mounts /proc/mounts)"
test -z "$(cat /proc/[0-9]*/comm | grep sleep; tail -q -n +2 /proc/sysvipc/*)"
test -c /dev/kmsg -a -c /dev/urandom -a -s /proc/1/root/etc/passwd -a ! -e /proc/1/root/litter
test "$(awk '/^Shmem:/ {{ print $2 }}' /proc/meminfo)" -lt 60000
grep ' /sys sysfs rw,' /proc/mounts > /dev/null
echo $(ulimit -Hn) $(ulimit -l)
'''

[workload.again]
{LOOK}
[workload.nobody]
user = "nobody"
{LOOK}
"""


def tried(name, matrix):
    """What the steps print, which `try` shows after a failure."""
    said = harness.kmatrix("try", name, "--matrix", matrix, "--set", "after=exit 9", status=1).stderr
    assert "after step failed with status 9" in said
    return said.partition("status 9\n")[2].strip()


def test_each_workload_meets_the_same_whole_system_as_in_try(tmp_path):
    (tmp_path / "ipc.c").write_text(IPC)
    names = json.dumps(re.findall(r"\[workload\.(\w+)\]", WORKLOADS))
    image = harness.build(tmp_path, f"rounds = 1\nworkloads = {names}\n{harness.STOCK}{WORKLOADS}")
    harness.kmatrix("qemu", image, "--cpu", "Haswell-v4", "--cpus", "1", "--memory", "400", status=1)
    [recorded] = load_history(image).recorded_boots
    assert recorded.attempt.progress.retries == 0
    boot = {each.result.workload: each.result for each in recorded.measured}
    errors = {name: result.error for name, result in boot.items() if result.error}
    assert errors == {"fills": "its command step filled the memory that there is for files"}, boot
    assert boot["after"].output == "524288 8192\n"
    assert boot["again"].output.replace("again", "first") == boot["first"].output
    for name, expected in [
        ("first", "/ /etc /var /var/run /var/tmp /home /root /srv /tmp /dev/shm /workloads/first"),
        ("nobody", "/var/tmp /tmp /dev/shm"),
    ]:
        assert re.findall("wrote (.*)", boot[name].output) == expected.split()
        assert tried(name, tmp_path / "matrix.toml") == boot[name].output.strip()
    assert "kmatrix\n127.0.1.1\n" in boot["first"].output
    assert "/sys/fs/cgroup 63677270\n" in boot["first"].output  # the magic number of cgroup v2
    assert "leftovers" not in boot["first"].notes


NGINX = """
[workload.nginx]
debian = ["nginx"]
setup = "echo hello > /var/www/html/index.html; nginx"
command = "bash -c 'exec 3<> /dev/tcp/$HOSTNAME/80; echo GET / >&3; cat <&3' | grep hello"
teardown = "nginx -s stop"
repeat = 2
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "prefix", [(), ("unshare", "--map-user=1000", "--map-group=1000")], ids=["us", "a user"]
)
def test_a_server_runs_in_try_on_its_usual_paths(tmp_path, prefix):
    (tmp_path / "matrix.toml").write_text(NGINX)
    command = [*prefix, harness.KMATRIX, "try", "nginx", "--matrix", tmp_path / "matrix.toml", "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(json.loads(done.stdout)["metrics"][0]["values"]) == 2
