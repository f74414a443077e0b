PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --python $(BIN)/python -c constraints.txt
DEMO := $(BIN)/rlm-memory --home build/demo

.PHONY: demo test test-slow postgres lint docs constraints

demo: .venv/installed
	@rm -rf build/demo
	$(DEMO) import examples/history.jsonl
	@for cell in examples/questions/*.py; do \
	  echo; cat $$cell; echo "--"; $(DEMO) run -f $$cell || exit 1; \
	done

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -q -m slow --timeout 900

postgres: .venv/installed-dev
	.ci/postgres

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@mkdir -p build
	@# The count proves that mypy followed the links in rlm_memory/ to every file.
	@# It can be higher than the number of files, since mypy also counts folders of data.
	$(BIN)/mypy -p rlm_memory | tee build/mypy.log
	@test "$$(sed -n 's/^Success.* in \([0-9]*\) source files/\1/p' build/mypy.log)" \
	  -ge "$$(find -L rlm_memory -name '*.py' | wc -l)"
	$(BIN)/lint-imports
	$(BIN)/python .ci/reference.py --check

docs: .venv/installed-dev
	$(BIN)/python .ci/reference.py

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.11 \
	  --no-header --no-annotate --output-file constraints.txt

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "rlm-memory needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --compile-bytecode -e '.[dev]'
	@touch $@ .venv/installed
