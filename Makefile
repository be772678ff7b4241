PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check

ifeq ($(wildcard /etc/nv_tegra_release),)
GPU := $(if $(shell command -v nvidia-smi),gpu)
else
# TensorRT and OpenCV are JetPack's own. JetPack 6 (L4T 36) built them against NumPy 1.
VENV_FLAGS := --system-site-packages
NUMPY := $(if $(shell grep -l '^. R3[0-6] ' /etc/nv_tegra_release),'numpy<2')
GPU := jetson
export PATH := $(PATH):/usr/local/cuda/bin
endif

# Each requirement of the base install and of the named extras, less the OpenCV wheel on a Jetson.
install = $(BIN)/python tools/requirements.py $(if $(VENV_FLAGS),--no-opencv) $(1) > $@.txt && $(PIP) $(NUMPY) -r $@.txt

.PHONY: setup demo test bench clean

demo: .venv/.runtime
	$(BIN)/edgefuse demo --out out/demo

setup: .venv/.everything

test: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest

bench: .venv/.everything .venv-peers/.ready
	.venv-peers/bin/python -m bench $(ONLY)

clean:
	rm -rf .venv .venv-peers out build dist *.egg-info

.venv/.runtime: setup.cfg
	$(PYTHON) -m venv $(VENV_FLAGS) .venv
	$(call install,$(filter jetson,$(GPU)))
	$(PIP) --no-deps --editable .
	touch $@

.venv/.everything: .venv/.runtime
	$(PIP) torch==2.13.0
	$(call install,geo eval train flight dev)
	$(if $(filter gpu,$(GPU)),-$(call install,gpu))
	touch $@

.venv-peers/.ready: bench/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet --disable-pip-version-check -r bench/peers.txt
	touch $@
