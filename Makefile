# Each target sets up what it needs in $(VENV). Choose the interpreter with PYTHON=...
VENV ?= .venv
BIN := $(VENV)/bin
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(IS_NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
# Django 6 needs a later Python than Betimes does.
LATER_PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 \
	$$(pyenv root 2>/dev/null || echo ~/.pyenv)/versions/3.1[2-9]*/bin/python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null && echo $$p && break; done)

.PHONY: run demo-game demo-counter demo-dashboard test test-cluster test-install test-interop \
	test-soak soak lint bench

run: $(VENV)/.has-run
	$(BIN)/betimes serve examples.quickstart:app

demo-game: $(VENV)/.has-game
	$(BIN)/python -m examples.game

demo-counter: $(VENV)/.has-counter
	$(BIN)/python -m examples.sample_traffic demo-counter.db
	$(BIN)/betimes counter serve --db demo-counter.db

demo-dashboard: $(VENV)/.has-run
	$(BIN)/betimes serve examples.busy_village:app --db demo-dashboard.db --log-level error

test: CHOSEN := not (install or cluster or interop or soak)
test-cluster: CHOSEN := cluster
test test-cluster: $(VENV)/.has-dev
	@# The tests start hundreds of processes, which must not each compile the package anew.
	$(BIN)/python -m compileall -q src tests
	$(BIN)/pytest -m "$(CHOSEN)" --numprocesses 4 --dist worksteal

test-install: $(VENV)/.has-dev
	$(BIN)/pytest -m install

test-interop: $(VENV)/.has-dev $(VENV)/django6/.is-ready
	$(BIN)/pytest -m "interop and not cluster" --numprocesses 3
	DJANGO_PYTHON=$(abspath $(VENV))/django6/bin/python $(BIN)/pytest tests/contrib --numprocesses 3

test-soak: $(VENV)/.has-dev
	$(BIN)/pytest -m soak

SECONDS ?= 300
SEED ?= 1
STORE ?= both
soak: $(VENV)/.has-dev
	$(BIN)/python -m soak --store $(STORE) --seconds $(SECONDS) --seed $(SEED)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(PARTS)

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Betimes needs Python 3.11 or later; name it with PYTHON=..."; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/django6/.is-ready: pyproject.toml | $(BIN)/pip
	@test -n "$(LATER_PYTHON)" || micromamba create -qy -p $(abspath $(VENV))/python -c conda-forge python=3.13 || \
		{ echo "Django 6 needs Python 3.12 or later; name it with LATER_PYTHON=..."; exit 1; }
	$(or $(LATER_PYTHON),$(VENV)/python/bin/python) -m venv $(@D)
	$(@D)/bin/pip install --quiet --editable ".[postgres]" "django==6.*"
	touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".$(if $(filter run,$*),,[$*])"
	touch $@
