"""How the controller of a fleet grows with its hosts. Ansible and the playbook are real. A host is a shell
script in ssh's place, which runs no command and gives the answer that each would."""

import hashlib
import json
import shutil

from kmatrix.results.collect import collect
from kmatrix.targets.fleet.ways import IMAGE, ByLaunch
from tests.bench.figures import Figure, cost
from tests.system.harness import KMATRIX
from tests.unit.targets.fleet import fake_launch
from tests.unit.targets.fleet.stand_ins import make_image

FEW, MANY = 20, 200
_SSH = r"""#!/bin/sh
for word; do name=${command:-}; command=$word; done
cd "${0%/*}/$name" || exit 255
read -r state fleet <state
become() { state=$1; echo "$state $fleet" >state; }
answer() {
    case $state in bare | ready) proven=false ;; *) proven=true ;; esac
    printf 'kmatrix-fleet {"state":"%s","boot":"%s","fleet":"%s","name":"%s","proven":%s}\n' \
        "${1:-$state}" "$name" "$fleet" "$name" "$proven"
}
case $command in
*'read -r boot'*) answer ;;
*' adopt'*) fleet=${command#*kmatrix-fleet-}; fleet=${fleet%%[!0-9a-f]*}; become ready; answer ;;
*' check'* | *' pack'*) answer ;;
*' rehearse'*) answer running; become rehearsed ;;
*' start'*) answer running; become over ;;
*' remove'*) answer bare ;;
*mkdir*) echo "made=/nowhere" ;;
*'dd of='*) cat >/dev/null ;;
*'dd if='*) cat results.zip ;;
*python*)
    cat >/dev/null
    if [ "$state" = over ]; then cat stat.json; else echo '{"stat": {"exists": false}}'; fi ;;
esac
"""


def fleet(folder):
    few, many = (_sweep(folder / str(count), count) for count in (FEW, MANY))
    against, most = f"{FEW} hosts", MANY / FEW
    yield Figure(f"`fleet` on {MANY} stand-in hosts, CPU time", many.cpu, against, few.cpu, most)
    yield Figure("its wall time", many.wall, against, few.wall, most)
    yield Figure("the memory of its largest process", many.memory, against, few.memory, most, unit="MB")


def _sweep(folder, count):
    names = tuple(f"host{number}" for number in range(count))
    for name in names:
        (host := folder / name).mkdir(parents=True)
        (host / "state").write_text("bare\n")
        make_image(host / IMAGE)
        ByLaunch(host).adopt(names)
        fake_launch.boot(host / IMAGE, name, None)
        collect(host / IMAGE, host / "results")
        shutil.make_archive(host / "results", "zip", host / "results")
        checksum = hashlib.sha1((host / "results.zip").read_bytes()).hexdigest()
        (host / "stat.json").write_text(json.dumps({"stat": {"exists": True, "checksum": checksum}}))
    (folder / "ssh").write_text(_SSH)
    (folder / "ssh").chmod(0o755)
    settings = {
        "ansible_ssh_executable": str(folder / "ssh"),
        "ansible_ssh_transfer_method": "piped",
        "ansible_ssh_args": "",
        "ansible_pipelining": True,
        "ansible_remote_tmp": "/nowhere",
        "ansible_python_interpreter": "/nowhere/python",
    }
    (folder / "hosts.json").write_text(json.dumps({"all": {"vars": settings, "hosts": dict.fromkeys(names)}}))
    options = ["-i", "hosts.json", "-o", "results", "--yes", "--poll", "1s"]
    found = cost(KMATRIX, "fleet", make_image(folder / IMAGE), *options, cwd=folder)
    assert found.output.count("complete, 6 of 6 boots") == count, found.output[-4000:]
    return found
