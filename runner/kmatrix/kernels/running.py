"""What the kernel of this machine has active."""

import os

from kmatrix.formats.mitigations import State
from kmatrix.formats.records import Facts
from kmatrix.kernels.config.dotconfig import read_config
from kmatrix.kernels.prebuilt.ready_made import running_config
from kmatrix.linux.facts import read_facts
from kmatrix.mitigations.evidence import read_states
from kmatrix.mitigations.table import Mitigations, rules


def running_states(table: Mitigations) -> tuple[Facts, dict[str, State]]:
    facts = read_facts()
    config = next((read_config(path) for path in running_config() if os.access(path, os.R_OK)), None)
    return facts, read_states(rules(table), facts, config)
