"""Running the few programs of the root file system."""

import subprocess


def run(*arguments: str) -> str:
    """Empty if all went well, else what the program said."""
    done = subprocess.run(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode == 0:
        return ""
    return " ".join(done.stdout.decode(errors="replace").split())[-500:] or f"status {done.returncode}"
