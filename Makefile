PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
CORPUS ?= demo/python.txt
MINUTES ?= 2.5
# A third worker uses the time in which tests wait for servers and disks. The tests start many
# Python processes, each of which would compile the source anew if bytecode were switched off.
WORKERS ?= 3
PYTEST = PYTHONDONTWRITEBYTECODE= $(1)/pytest --quiet --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-oldest lint docs tools

$(VENV)/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

# KenLM, an oracle of the tests, is built from source; without a C++ compiler those tests skip.
$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[dev]'
	-$(INSTALL) kenlm
	touch $@

demo: $(VENV)/.installed $(filter demo/python.txt,$(CORPUS))
	$(BIN)/nextword run "$(CORPUS)" --out demo/run --name demo --max-minutes $(MINUTES)
	@echo "These commands are in $(BIN); first run: . $(BIN)/activate"

demo/python.txt: | $(VENV)/.installed
	mkdir -p demo
	$(BIN)/python -m nextword_cli.demo_corpus $@

test: $(VENV)/.installed-dev
	$(call PYTEST,$(BIN))

test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -n '/^dependencies/,/^]/s/^ *"\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-oldest/oldest.txt
	.venv-oldest/bin/pip install --quiet --constraint .venv-oldest/oldest.txt --editable '.[dev]'
	$(call PYTEST,.venv-oldest/bin)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed
	$(BIN)/python docs/write_commands.py
	$(BIN)/python docs/write_keywords.py

# The S3 server of infra/stack.py, and the checkers of infra/. Their tests skip without them.
tools: .tools/bin/weed

.tools/bin/weed:
	micromamba create --quiet --yes --prefix ./.tools --channel conda-forge seaweedfs shellcheck docker-compose
