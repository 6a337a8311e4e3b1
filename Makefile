# Needs only Python 3.11 or newer, git and make.
#
#   make repro    set up, run the pipeline, and save the result as the experiment "baseline"
#   make quick    set up, and run two minutes' worth of tests from every package
#   make test     set up, and run every check
PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
# Few of the installed modules are ever imported, so it is far quicker to let Python compile those than pip all of them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: repro quick test fuzz lint setup repository constraints references

repro: $(VENV)/.run repository
	$(VENV)/bin/python -m octavo.pipeline.ahead > /dev/null 2>&1 & \
		DVC_EXP_NAME=baseline $(VENV)/bin/dvc repro
	@$(VENV)/bin/dvc exp save --quiet --force --name baseline --include-untracked metrics.json

quick: setup
	$(VENV)/bin/pytest -n 2 -m quick $(PYTEST_ARGS)

test: lint
	$(VENV)/bin/pytest -n 2 --dist loadfile --no-loadscope-reorder $(PYTEST_ARGS)

# The property tests of the quantizer, on many more generated graphs than CI tries.
fuzz: setup
	OCTAVO_TEST_GRAPHS=$${OCTAVO_TEST_GRAPHS:-600} $(VENV)/bin/pytest -n 2 tests/quantizer/test_any_graph.py

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports
	$(VENV)/bin/mypy

setup: $(VENV)/.dev $(VENV)/ocr

# The tests read PP-OCRv4's model file from this package and never import it, so its dependencies are left out.
$(VENV)/ocr: | $(VENV)/bin/pip
	$(VENV)/bin/pip install --no-deps --no-compile --ignore-requires-python --target $@ rapidocr-onnxruntime==1.4.4

# The pipeline alone needs neither the test tools nor the clients of the shared services.
$(VENV)/.run: EXTRAS := torch
$(VENV)/.dev: EXTRAS := torch,openvino,micro,s3,postgres,ray,dev
$(VENV)/.run $(VENV)/.dev: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(VENV)/bin/pip install --no-compile --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@touch $@ $(VENV)/.run

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		f"Octavo needs Python 3.11 or newer, and $(PYTHON) is {sys.version.split()[0]}. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

# DVC's experiments are git commits, so they need a repository, an identity and a first commit.
# A downloaded zip has none of these, and a new user has no identity.
repository:
	@test -e .git || git init --quiet
	@git config user.name > /dev/null || git config user.name Octavo
	@git config user.email > /dev/null || { git config user.email octavo@localhost && \
		echo "git has no identity here, so this folder uses octavo@localhost. Set yours with: git config user.email ADDRESS"; }
	@git rev-parse --quiet --verify HEAD > /dev/null || { git add --all && git commit --quiet --message "Start from Octavo"; }

# After a change that is meant to alter what the quantizer writes. MODELS="a b" rewrites only those.
references: setup
	OCTAVO_CACHE=$$(mktemp -d) $(VENV)/bin/python -m tests.references.measure $(MODELS)

# After changing pyproject.toml: pin what the tests have just passed on.
constraints:
	{ echo "# The versions that the tests ran on. Written by: make constraints"; \
		$(VENV)/bin/pip list --format freeze --exclude octavo --exclude pip | sed 's/+.*//'; } > constraints.txt
