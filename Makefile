PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
JETSON := $(wildcard $(or $(TEGRA_RELEASE),/etc/nv_tegra_release))

ifeq ($(JETSON),)
GPU := $(if $(shell command -v nvidia-smi),gpu)
else
# TensorRT and OpenCV are JetPack's own, and pycuda compiles with its nvcc.
VENV_FLAGS := --system-site-packages
export PATH := $(PATH):/usr/local/cuda/bin
endif

# Each requirement of the base install and of the named extras, as this machine needs them.
install = $(BIN)/python tools/requirements.py $(if $(JETSON),--jetson) $(1) > $@.txt && $(PIP) -r $@.txt

.PHONY: demo runtime setup test test-arm check-cuda acceptance bench clean

demo: runtime
	$(BIN)/edgefuse demo --out out/demo

runtime: .venv/.runtime

setup: .venv/.everything

# Each file's tests stay in one of the two processes, so that its fixtures are made once.
test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile

test-arm: setup
	tools/arm.sh

check-cuda: runtime
	$(PIP) pycuda nvidia-ml-py
	$(BIN)/python tools/check_cuda.py

acceptance: runtime
	$(BIN)/python tools/acceptance.py --out out/acceptance

bench: setup .venv-peers/.ready
	.venv-peers/bin/python -m bench $(ONLY)

clean:
	rm -rf .venv .venv-peers .arm out build dist *.egg-info

.venv/.runtime: setup.cfg
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(call install)
	$(PIP) --no-deps --editable .
	touch $@

# No torch on a Jetson: PyPI's brings CUDA 13 libraries, which JetPack 6 cannot use, and only training needs it.
.venv/.everything: .venv/.runtime
	$(call install,geo eval flight dev $(if $(JETSON),,train))
	$(if $(GPU),-$(call install,gpu))
	touch $@

.venv-peers/.ready: bench/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check -r bench/peers.txt
	touch $@
