PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/installed
NODE_MODULES := vscode-extension/node_modules/.package-lock.json
NPM := npm --prefix vscode-extension

.PHONY: demo test all-tools python-test-tools compilers test-fast lint test-python test-editor vsix editor benchmarks screenshot gpu-check

demo: $(VENV)
	$(BIN)/rooflens bench examples

# pip keeps one core busy for minutes, so the rest is installed beside it.
test:
	$(MAKE) --jobs=2 $(VENV) all-tools $(NODE_MODULES)
	$(MAKE) --jobs=3 lint vsix compilers
	$(MAKE) --assume-old=vsix test-python test-editor

# In sequence, since install-servers.sh and install-editor.sh both take apt's lock.
all-tools: python-test-tools
	scripts/install-editor.sh

python-test-tools:
	scripts/install-servers.sh
	scripts/install-nsight.sh
	scripts/install-pythons.sh
	scripts/install-terminal-editors.sh

compilers: $(VENV)
	command -v nvcc >/dev/null || [ "$$(uname)" != Linux ] || $(BIN)/pip install --quiet 'nvidia-cuda-nvcc==13.*' 'nvidia-cuda-cccl==13.*'
	scripts/install-cute.sh

lint: $(VENV) $(NODE_MODULES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(NPM) run lint

# The tests that start no worker, server or editor.
test-fast: $(VENV)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q tests/unit tests/invariants -m 'not processes' -n 2 --dist worksteal

# More processes than CI has cores, since jobs wait for one another at the device's lock. One thread for each,
# since torch's threads spin while they wait for a core. The editor's tests run with all of them.
test-python: $(VENV) python-test-tools compilers
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --ignore tests/gpu -n 3 --dist loadfile

test-editor: $(VENV) vsix editor
	$(NPM) run e2e

vsix: $(VENV) $(NODE_MODULES)
	$(BIN)/python scripts/bundle.py
	$(NPM) run build
	$(BIN)/python scripts/notices.py
	$(NPM) run package

editor:
	scripts/install-editor.sh

benchmarks: $(VENV)
	missed=0; for each in run regressions variants compiling hazards targets profiles panel soak; do $(BIN)/python benchmarks/$$each.py || missed=1; done; exit $$missed

screenshot: $(VENV) vsix editor
	$(NPM) run screenshot

# Installs nothing: PYTHON needs torch, Triton and pytest, and for the tests of whole commands Rooflens's libraries.
gpu-check:
	PYTHONPATH=daemon:tests $(PYTHON) benchmarks/against_do_bench.py; compared=$$?; \
	PYTHONPATH=$(CURDIR)/daemon:tests:$$PYTHONPATH $(PYTHON) benchmarks/against_nsys.py || compared=1; \
	PYTHONPATH=$(CURDIR)/daemon:$$PYTHONPATH $(PYTHON) -m pytest -q --confcutdir tests/gpu -m gpu tests/gpu && exit $$compared

$(VENV): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q daemon  # as installing a wheel does
	touch $@

$(NODE_MODULES): vscode-extension/package-lock.json
	$(NPM) ci
