PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
UV := build/uv/bin/uv
# uv does not read pip's folders of local wheels by itself.
INSTALL := $(UV) pip install --quiet --python $(VENV) --constraint constraints.txt \
    $(addprefix --find-links ,$(PIP_FIND_LINKS)) --editable

# Nothing is compiled at install time, so each module must be kept once it is.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint reference check-install constraints

demo: $(VENV)/.package
	$(BIN)/rdl-pemix demo

test: $(VENV)/.development
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reference: $(VENV)/.package
	$(BIN)/python docs/reference.py

# As a user installs: without the pins, outside the checkout. Narrow it with VERSIONS= and FROM=.
VERSIONS ?= newest lowest
FROM ?= git wheel
check-install: $(UV)
	for versions in $(VERSIONS); do for from in $(FROM); do \
	    UV=$(abspath $(UV)) .ci/check-install $$versions $$from || exit; done; done

# Pin what is installed now. A local suffix such as +cpu would not resolve elsewhere.
constraints: $(VENV)/.development
	$(UV) pip freeze --quiet --python $(VENV) --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(UV):
	$(PYTHON) -m venv build/uv
	build/uv/bin/pip install --quiet "uv>=0.9,<1"

$(BIN)/python: | $(UV)
	$(UV) venv --quiet --python $(PYTHON) $(VENV)

$(VENV)/.package: pyproject.toml constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(UV) $(BIN)/python
	$(INSTALL) '.[dask,dev,postgres,sensors,text,transport,tune]'
	touch $@
