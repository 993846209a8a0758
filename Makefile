MODEL ?= tests/data/tiny-voxcpm2
PORT ?= 8000
PYTEST = .venv/bin/pytest -q -rfEs
# CLIENTS=1 adds Pipecat and LiveKit, which are large downloads, to the tests of the shared server.
CLIENT_TESTS = $(if $(CLIENTS),tests/clients)
HAS_BROWSER = { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null
TEST_GROUPS = test-server test-engine test-rest test-release

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without cached bytecode, vLLM takes minutes to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-clients lint install browser $(TEST_GROUPS)

demo: .venv/.runtime
	@examples/demo.sh $(MODEL) hello.wav $(PORT)

# Two groups run at a time, each in its own process, so that its engines end with it.
test: install browser
	@$(MAKE) --jobs 2 --output-sync --keep-going $(TEST_GROUPS); status=$$?; \
	  $(HAS_BROWSER) || echo "SKIPPED the playground's browser tests: install Chromium to run them."; \
	  exit $$status

test-server:
	$(PYTEST) tests/cli $(CLIENT_TESTS) tests/server

test-engine:
	$(PYTEST) tests/engine tests/test_offline.py

test-release:
	$(PYTEST) tests/release

test-rest:
	$(PYTEST) $(addprefix --ignore=tests/,cli server engine test_offline.py release)

test-clients: install
	.venv/bin/pytest tests/clients

lint: install
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/lint-imports --no-logo
	.venv/bin/mypy

install: .venv/.tests

# The playground's tests are skipped with no browser, so a failure here stops nothing.
browser:
	@$(HAS_BROWSER) \
	  || { test "$$(id -u)" = 0 && apt-get update -qq \
	    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium; } \
	  || echo "No browser: install Chromium to run the playground's tests."

.venv/bin/uv:
	@test -d .venv || python3 -m venv .venv || uv venv --quiet --clear --seed .venv
	@.venv/bin/python -m ensurepip >/dev/null || true
	@.venv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/.runtime: pyproject.toml | .venv/bin/uv
	@echo "Installing the plugin and vLLM into .venv. The first time, that is several gigabytes."
	@.venv/bin/uv pip install --quiet --python .venv --editable .
	@touch $@

# The makers' package is only compared against, so it comes without its dependencies.
.venv/.tests: .venv/.runtime
	.venv/bin/uv pip install --python .venv --group dev
	.venv/bin/uv pip install --python .venv --no-deps voxcpm==2.0.3
	touch $@
