# Each target sets up what it needs in $(VENV). Choose the interpreter with PYTHON=...
VENV ?= .venv
BIN := $(VENV)/bin
IS_NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$p -c '$(IS_NEW_ENOUGH)' 2>/dev/null && echo $$p && break; done)
# An installed interpreter of at least version 3.$(1), or nothing.
python_from = $(shell for p in python3 python3.15 python3.14 python3.13 python3.12 \
	$$(pyenv root 2>/dev/null || echo ~/.pyenv)/versions/3.1[2-9]*/bin/python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, $(1)))' 2>/dev/null && echo $$p && break; done)
# Django 6 needs a later Python than Betimes does.
LATER_PYTHON ?= $(call python_from,12)
NEWEST_PYTHON ?= $(call python_from,14)

.PHONY: run demo-game demo-counter demo-dashboard test test-browser test-cluster test-install \
	test-recovery test-interop test-lowest test-newest test-soak soak lint bench

run: $(VENV)/.has-run
	$(BIN)/betimes serve examples.quickstart:app

demo-game: $(VENV)/.has-game
	$(BIN)/python -m examples.game

demo-counter: $(VENV)/.has-counter
	$(BIN)/python -m examples.sample_traffic demo-counter.db
	$(BIN)/betimes counter serve --db demo-counter.db

demo-dashboard: $(VENV)/.has-run
	$(BIN)/betimes serve examples.busy_village:app --db demo-dashboard.db --log-level error

EVERYDAY := not (browser or recovery or install or cluster or interop or soak)
test: CHOSEN := $(EVERYDAY)
test-browser: CHOSEN := browser and not cluster
test-recovery: CHOSEN := recovery and not cluster
test-cluster: CHOSEN := cluster
test test-browser test-recovery test-cluster: $(VENV)/.has-dev
	@# The tests start hundreds of processes, which must not each compile the package anew.
	$(BIN)/python -m compileall -q src tests
	$(BIN)/pytest -m "$(CHOSEN)" --numprocesses 4 --dist worksteal

test-install: $(VENV)/.has-dev
	$(BIN)/pytest -m install

test-interop: $(VENV)/.has-dev $(VENV)/django6/.is-ready
	$(BIN)/pytest -m "interop and not cluster" --numprocesses 3
	DJANGO_PYTHON=$(abspath $(VENV))/django6/bin/python $(BIN)/pytest tests/contrib --numprocesses 3

# The README's quick start runs first. TESTS=tests runs all that `make test` and test-recovery do.
test-lowest: TESTS ?= tests/cli tests/supervisor/test_start.py tests/server/test_api.py tests/monitor \
	tests/webhooks tests/counter tests/pagestats tests/store/test_postgres.py \
	tests/pipeline/test_dask.py tests/tasks/test_cron.py tests/tasks/test_tasks.py examples
test-newest: TESTS ?= tests/cli tests/supervisor/test_start.py tests/pipeline/test_results.py \
	tests/execution/test_everywhere.py tests/supervisor/test_freezes.py tests/worker/test_gil.py \
	tests/worker/test_stages.py tests/tasks/test_annotations.py tests/tasks/test_tasks.py
test-lowest test-newest: test-%: $(VENV)/%/.is-ready
	$(VENV)/$*/bin/pytest tests/test_docs.py -k "examples_run and README"
	$(VENV)/$*/bin/pytest $(TESTS) -m "($(EVERYDAY)) or (recovery and not cluster)" --numprocesses 4 --dist worksteal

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

# Make the target's environment with the interpreter that the variable $(1) names. If it names none,
# fetch Python $(2) from conda-forge.
define venv_with
	@test -n "$($(1))" || test -x $(VENV)/python$(2)/bin/python || \
		micromamba create -qy -p $(abspath $(VENV))/python$(2) -c conda-forge python=$(2) pip || \
		{ echo "This needs Python $(2) or later; name it with $(1)=..."; exit 1; }
	$(or $($(1)),$(VENV)/python$(2)/bin/python) -m venv --clear $(@D)
endef

$(VENV)/lowest/.is-ready: pyproject.toml .ci/lowest.py | $(BIN)/pip
	$(PYTHON) -m venv --clear $(@D)
	$(PYTHON) .ci/lowest.py > $(@D)/constraints.txt
	@# The test client of older Starlette needs httpx.
	$(@D)/bin/pip install --quiet --constraint $(@D)/constraints.txt --editable ".[test]" httpx
	touch $@

$(VENV)/newest/.is-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(call venv_with,NEWEST_PYTHON,3.14)
	$(@D)/bin/pip install --quiet --constraint constraints.txt --editable ".[test]"
	touch $@

$(VENV)/django6/.is-ready: pyproject.toml | $(BIN)/pip
	$(call venv_with,LATER_PYTHON,3.12)
	$(@D)/bin/pip install --quiet --editable ".[postgres]" "django==6.*"
	touch $@

$(VENV)/.has-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".$(if $(filter run,$*),,[$*])"
	touch $@
