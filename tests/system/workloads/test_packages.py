"""Servers from Debian's packages, started as their manuals say, in a real sweep."""

import re
import shutil

import pytest

from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from kmatrix.results.opening import load_history
from tests.system import harness

MATRIX = """
rounds = 1
workloads = ["servers"]
launcher = "plain"

[kernels.plain]
binary = "vmlinuz"
modules = "{modules}"

[workload.servers]
debian = ["postgresql", "memcached", "apache2", "nginx", "redis-server", "curl"]
timeout = 900
setup = '''
pg_ctlcluster 15 main start -- --timeout=300
service memcached start
redis-server /etc/redis/redis.conf
nginx
sed -i 's/^Listen 80$/Listen 81/' /etc/apache2/ports.conf
apache2ctl start
'''
ready = "pg_isready && redis-cli ping && curl -fsS localhost:81 >/dev/null && pgrep memcached"
command = '''
set -e
curl -fsS localhost | grep -i '<title>'
su postgres -c 'createdb own && psql -At -c "select 6 * 7" own' | grep -x 42
redis-cli save | grep OK
for server in postgres memcached nginx apache2; do
    echo "@note $server $(ps -o user:20= -C $server | sort -u | xargs)"
done
'''
"""


@pytest.mark.optin
def test_servers_start_as_their_own_users_on_a_kernel_with_few_compressions(tmp_path):
    stock = ready_made(kernel_spec("k", KernelTable(binary="debian:linux-image-amd64"), tmp_path))
    shutil.copy(stock.image, tmp_path / "vmlinuz")
    config = re.sub(r"CONFIG_(RD_GZIP|RD_LZ4|SQUASHFS_LZ4)=y\n", "", stock.config.read_text())
    (tmp_path / f"config-{stock.release}").write_text(config)
    image = harness.build(tmp_path, MATRIX.format(modules=stock.modules))
    harness.kmatrix("qemu", image, "--cpu", "Haswell-v4")
    [recorded] = load_history(image).recorded_boots
    result = recorded.measured[0].result
    assert result.error == "", result.output
    users = {
        "postgres": "postgres",
        "memcached": "memcache",
        "nginx": "root www-data",
        "apache2": "root www-data",
    }
    assert users.items() <= result.notes.items()
