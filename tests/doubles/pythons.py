"""Other Pythons than the one that runs the tests: a Jetson has its Ubuntu's."""

import shutil
import subprocess
from pathlib import Path

import pytest


def interpreter(version):
    """The path of that Python, or else the test is skipped."""
    candidates = [*Path.home().glob(f".pyenv/versions/{version}.*/bin/python"), shutil.which(f"python{version}")]
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0:
            return candidate
    pytest.skip(f"needs Python {version}")
