"""Real NVIDIA libraries made loadable with no GPU: pycuda over a mock driver, and TensorRT's bindings over stubs.

The slow parts are kept in ~/.cache/edgefuse-tests.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from tests.doubles.pythons import interpreter

HERE = Path(__file__).parent
CACHE = (
    Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgefuse-tests" / sys.implementation.cache_tag
)
CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))
PYCUDA = "2026.1"
# Each release's package, and the Python of the JetPack that it goes with. The older ones have no wheel for a later one.
BINDINGS = {
    "8.6": ("tensorrt-bindings==8.6.1", "3.10"),
    "10.3": ("tensorrt-cu12-bindings==10.3.0", "3.10"),
    "10.13": ("tensorrt-cu13-bindings==10.13.3.9.post1", "3.12"),
    "11.4": ("tensorrt-cu13-bindings==11.4.0.106", "3.12"),
}
_SURFACE = """
import json, tensorrt_bindings as trt
def members(thing):
    if hasattr(thing, "__members__"):
        return {name: int(value) for name, value in thing.__members__.items()}
    return {name: getattr(thing, name).__doc__ or "" for name in dir(thing)}
classes = {name: members(item) for name, item in vars(trt).items() if isinstance(item, type)}
print(json.dumps({"version": trt.__version__, "classes": classes | {"Severity": members(trt.ILogger.Severity)}}))
"""


def _run(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[:4]}: {done.stdout[-2000:]} {done.stderr[-2000:]}"
    return done.stdout


def _pip(*arguments):
    _run(sys.executable, "-m", "pip", *arguments)


def mock_driver(folder):
    """Builds libcuda.so.1 there: driver.c, and "not supported" for every other call that the headers declare."""
    headers = _run("gcc", "-E", f"-I{CUDA}/include", "-", input="#include <cuda.h>\n#include <cudaProfiler.h>\n")
    names = set(re.findall(r"\bcu[A-Z]\w+(?=\s*\()", headers))
    assert set(re.findall(r"^int (cu\w+)", (HERE / "driver.c").read_text(), re.MULTILINE)) <= names
    (folder / "rest.c").write_text("".join(f"__attribute__((weak)) int {n}(void) {{ return 801; }}\n" for n in names))
    sources = HERE / "driver.c", folder / "rest.c"
    _run("gcc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1", *sources)
    (folder / "libcuda.so").symlink_to("libcuda.so.1")


def pycuda(driver):
    """The folder to import the real pycuda from."""
    target = CACHE / f"pycuda-{PYCUDA}"
    if not target.exists():
        with tempfile.TemporaryDirectory() as scratch:
            _pip("download", "--no-deps", "--no-binary", "pycuda", "-d", scratch, f"pycuda=={PYCUDA}")
            with tarfile.open(next(Path(scratch).glob("*.tar.gz"))) as archive:
                archive.extractall(scratch, filter="data")
            source = Path(scratch, f"pycuda-{PYCUDA}")
            (source / "siteconf.py").write_text(
                f"CUDA_ROOT = '{CUDA}'\nCUDA_ENABLE_CURAND = False\nCUDADRV_LIB_DIR = ['{driver}']\n"
                "CXXFLAGS = ['-O0', '-g0']\n"
            )
            _pip("install", "--target", f"{target}.part", "--upgrade", source)
        Path(f"{target}.part").rename(target)
    return target


def tensorrt_surface(version):
    """A JSON file of every class in that release's real bindings, with its members' signatures or values."""
    target = CACHE / f"tensorrt-{version}.json"
    if not target.exists():
        package, python_version = BINDINGS[version]
        python = interpreter(python_version)
        with tempfile.TemporaryDirectory() as scratch:
            _pip("install", "--no-deps", "--python-version", python_version, "--target", scratch, package)
            module = Path(scratch, "tensorrt_bindings", "tensorrt.so")
            wanted = re.findall(r" U (?!_?Py|dl)(\w+)$", _run("nm", "-D", "-u", module), re.MULTILINE)
            stubs = "".join(f"void *{name}(void) {{ return 0; }}\n" for name in wanted)
            for name in re.findall(r"\[(libnv[\w.]+)\]", _run("readelf", "-d", module)):
                _run(
                    "gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", f"{scratch}/{name}", "-xc", "-", input=stubs
                )
            surface = _run(python, "-c", _SURFACE, env={"LD_LIBRARY_PATH": scratch, "PYTHONPATH": scratch})
        CACHE.mkdir(parents=True, exist_ok=True)
        target.write_text(json.dumps(json.loads(surface)))
    return target


def missing():
    """Why these doubles cannot be made on this machine, or None."""
    if os.uname().machine != "x86_64":
        return "TensorRT 8.6's bindings exist only for x86-64"
    if not shutil.which("g++") or not (CUDA / "include" / "cuda.h").exists():
        return f"pycuda needs g++ and the CUDA headers in {CUDA}"
    return None
