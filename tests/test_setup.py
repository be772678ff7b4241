"""Installing: the Makefile's Jetson branch on stand-ins for JetPack, and what a wheel holds."""

import json
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.doubles.pythons import interpreter

ROOT = Path(__file__).parents[1]
SOURCES = ("Makefile", "README.md", "pyproject.toml", "setup.cfg", "setup.py", "calib", "edgefuse", "engines", "tools")
# Each one's L4T, and its Ubuntu's Python and NumPy. Both have OpenCV 4.8, built for NumPy 1.
JETPACKS = {"6": ("R36", "3.10", "1.21.5"), "7": ("R38", "3.12", "1.26.4")}
OPENCV = "4.8.0.76"
DETECT = """
import sys, cv2, numpy, edgefuse
image = numpy.full((128, 128, 3), 30, "uint8")
image[16:32, 32:48] = 240
with edgefuse.Detector.load(sys.argv[1], backend="openvino") as detector:
    print(cv2.__version__, numpy.__version__[:4], detector(image).boxes.round().tolist())
"""


def run(*command, folder=None, **environment):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "MAKE"))}
    done = subprocess.run(
        [str(part) for part in command], cwd=folder, env=inherited | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    folder.mkdir()
    for name in SOURCES:
        (folder / name).symlink_to(ROOT / name)
    return folder


@pytest.mark.parametrize("jetpack", JETPACKS)
def test_make_keeps_jetpacks_opencv_working(jetpack, checkout, tmp_path, model):
    if platform.machine() != "x86_64":
        pytest.skip("the stand-ins are for a machine that is no Jetson")
    l4t, version, numpy = JETPACKS[jetpack]
    python = interpreter(version)
    (tmp_path / "nv_tegra_release").write_text(f"# {l4t} (release), REVISION: 4.0\n")
    # A user's site folder stands for the system's: a virtual environment sees it just as it sees that.
    system = tmp_path / "system" / "lib" / f"python{version}" / "site-packages"
    board = {"PYTHONUSERBASE": str(tmp_path / "system"), "PIP_COMPILE": "no", "EDGEFUSE_CACHE": str(tmp_path)}
    board["NUMBA_CACHE_DIR"] = str(tmp_path / "kernels")
    run(python, "-m", "pip", "install", "--target", system, f"numpy=={numpy}", f"opencv-python=={OPENCV}", **board)
    shutil.rmtree(system / f"opencv_python-{OPENCV}.dist-info")  # pip knows nothing of JetPack's
    (system / "pycuda-2026.1.dist-info").mkdir()  # the real one takes minutes to compile; tests/backends does that
    (system / "pycuda-2026.1.dist-info" / "METADATA").write_text("Metadata-Version: 2.1\nName: pycuda\nVersion: 2026.1")

    make = ("make", f"PYTHON={python}", f"TEGRA_RELEASE={tmp_path / 'nv_tegra_release'}")
    run(*make, "runtime", folder=checkout, **board)
    installed = checkout / ".venv" / "bin"
    found = run(installed / "python", "-c", DETECT, model, **board)
    assert found == "4.8.0 1.26 [[32.0, 16.0, 48.0, 32.0]]\n"
    states = {
        one["subject"]: one["state"] for one in json.loads(run(installed / "edgefuse", "doctor", "--json", **board))
    }
    assert (states["opencv-python-headless"], states["extra 'train'"]) == ("ok", "absent")
    run(installed / "python", ROOT / "tools" / "acceptance.py", "--help", **board)
    for target in ("acceptance", "setup"):
        planned = run(*make, "--dry-run", target, folder=checkout, **board)
        assert "torch" not in planned and "train" not in planned


def test_a_wheel_holds_every_module_model_and_table(checkout, tmp_path):
    run(sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, checkout)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = set(wheel.namelist())
    wanted = {str(path.relative_to(ROOT)) for path in ROOT.glob("edgefuse/**/*.*") if "__pycache__" not in path.parts}
    for folder in ("engines", "calib"):
        wanted |= {f"edgefuse/{path.relative_to(ROOT)}" for path in ROOT.glob(f"{folder}/**/*.*")}
    assert wanted - packed == set()
