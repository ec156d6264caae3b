# Every target makes the virtual environment that it needs. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: demo test test-slow test-system benchmarks lint docs

# Analyse a simulated cohort; open demo-output/report.html afterwards.
demo: $(VENV)/.installed
	$(BIN)/nipype-confound demo demo-output

# The tests and doctests. There is a worker for each core, so each gets one BLAS thread.
test: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto -m "not system and not slow" --doctest-modules tests nipype_confound

# The tests that run whole cohorts, the examples, or every design.
test-slow: $(VENV)/.installed-test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto -m "slow and not system"

# The tests that need ANTs, Slurm, browsers, Jupyter or a fresh install. .ci/run lists the programs.
test-system: $(VENV)/.installed-test $(VENV)/.installed-docs
	$(BIN)/pytest -m system

# Every benchmark on tiny sizes, to see that it still runs. They read the public data in ../shared/data.
BENCHMARKS := $(filter-out %/alternatives.py %/cohorts.py %/harness.py,$(wildcard benchmarks/*.py))
benchmarks: $(VENV)/.installed-benchmark
	set -e; for script in $(BENCHMARKS); do OMP_NUM_THREADS=1 $(BIN)/python $$script --quick; done

lint: $(VENV)/.installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy nipype_confound

# The manual as a site; open build/docs/index.html afterwards. A warning or a broken link fails it.
# NOTEBOOKS=off shows the notebooks without running them.
NOTEBOOKS ?= cache
docs: $(VENV)/.installed-docs
	rm -rf build/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs/site -D nb_execution_mode=$(NOTEBOOKS) . build/docs

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

$(VENV)/.installed-%: setup.cfg | $(VENV)/pyvenv.cfg
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@ $(VENV)/.installed
