BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
INSTALLED := .venv/.installed
PYTHON_VERSION := $(shell cat .python-version)

.PHONY: demo install test test-slow test-cluster lint benchmark gpu

demo: $(INSTALLED)
	$(BIN)/python -m pipeline +experiment=bnn

install: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow

test-cluster: $(INSTALLED)
	$(UV) export --quiet --frozen --no-hashes --all-extras --prune torch --output-file .venv/requirements.txt
	$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -r .venv/requirements.txt
	tests/cluster/run $(BIN)/python

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(INSTALLED)
	$(BIN)/python -m benchmarks

gpu: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu

# A torch that you installed yourself, such as the small CPU build, is kept: uv would put PyPI's in its place.
$(INSTALLED): pyproject.toml uv.lock .python-version | $(UV)
	@$(UV) python find --quiet $(PYTHON_VERSION) >/dev/null 2>&1 || $(UV) python install --no-bin $(PYTHON_VERSION) || { \
		echo "Pyrometer needs Python $(PYTHON_VERSION), and uv could neither find nor download it."; \
		echo "Install it from python.org, your package manager or conda-forge, put python$(PYTHON_VERSION) on PATH,"; \
		echo "and run make again."; exit 1; } >&2
	@if ls -d .venv/lib/python$(PYTHON_VERSION)/site-packages/torch-*+*.dist-info >/dev/null 2>&1; then \
		$(UV) export --quiet --frozen --no-hashes --prune torch --output-file .venv/requirements.txt && \
		$(UV) pip install --quiet --compile-bytecode --python $(BIN)/python -r .venv/requirements.txt; \
	else \
		$(UV) sync --frozen --inexact; \
	fi
	@touch $@

# From another directory, as pyenv refuses to run python3 here unless it has the version in .python-version.
.uv/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check uv
