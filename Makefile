# Needs only Python 3.11 or later, git and make. uv goes into .tools, and everything else into .venv.
PYTHON ?= python3
UV := .tools/bin/uv
SYNC := $(UV) sync --frozen --inexact $(SYNC_OPTIONS)
RUN := $(UV) run --no-sync
PYTEST := $(RUN) pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 10

export DO_NOT_TRACK := 1
export DVC_NO_ANALYTICS := 1
export HF_HUB_DISABLE_TELEMETRY := 1

.PHONY: repro test test-slow lint install

repro: install
	$(RUN) shapewright run

test: install
	$(PYTEST)

test-slow: install
	$(SYNC) --all-extras
	$(PYTEST) -m slow

lint: install
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

install: $(UV)
	$(SYNC) --extra studio

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/python -m pip install --quiet --disable-pip-version-check "uv>=0.8"
