"""A key that lasts for one test."""

import contextlib
import subprocess
import tempfile

import pytest


@contextlib.contextmanager
def signing_key():
    # Not below pytest's own folder, which is too long a path for the agent's socket.
    with tempfile.TemporaryDirectory() as home, pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNUPGHOME", home)
        generate = ["gpg", "--batch", "--passphrase=", "--quick-generate-key", "kernels@localhost", "ed25519"]
        subprocess.run(generate, check=True, capture_output=True)
        try:
            yield "kernels@localhost"
        finally:
            subprocess.run(["gpgconf", "--kill", "gpg-agent"], check=True)
