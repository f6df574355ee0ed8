PYTHON ?= python3
PY := .venv/bin/python
CXX_SOURCES := $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')

.PHONY: demo test lint bench gpu-check dist-check build

demo: build
	.venv/bin/hsface demo

# Spinning OpenMP threads would starve the other worker.
test: build
	OMP_WAIT_POLICY=passive $(PY) -m pytest -n 2 --dist worksteal $(ARGS)

lint: build
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports
	.venv/bin/clang-format --dry-run --Werror $(CXX_SOURCES)

bench: build
	$(PY) -m pytest benches $(ARGS)

# Uses the packages of $(PYTHON) as they are: no .venv, no network.
gpu-check:
	$(PYTHON) tests/gpu/check.py $(ARGS)

# Installs the last commit from a wheel, an sdist and a git URL. The wheel also meets .venv's torch.
dist-check: build
	$(PY) tests/install/check.py --beside $(PY) $(ARGS)

build: .venv/built

$(PY):
	$(PYTHON) -m venv .venv

.venv/built: pyproject.toml setup.py $(wildcard csrc/cpu/*) | $(PY)
	$(PY) -m pip install --quiet --editable ".[dev]"
	touch $@

include cpu.mk
