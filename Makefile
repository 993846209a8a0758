MODEL ?= tests/data/tiny-voxcpm2
PORT ?= 8000
# QUICK=1 leaves out the tests marked slow.
PYTEST = .venv/bin/pytest -q -rfEs $(if $(QUICK),-m "not slow")
# CLIENTS=1 adds Pipecat and LiveKit, which are large downloads, to the tests of the shared server.
CLIENT_TESTS = $(if $(CLIENTS),tests/clients)
HAS_BROWSER = { command -v chromium || command -v chromium-browser || command -v google-chrome; } >/dev/null
HAS_NGINX = PATH="$$PATH:/usr/sbin:.venv/nginx/usr/sbin" command -v nginx >/dev/null
HAS_PROMTOOL = PATH="$$PATH:.venv/prometheus/usr/bin" command -v promtool >/dev/null
TEST_GROUPS = test-server test-engine test-rest test-own-servers test-dataset test-release test-oldest
OLDEST_VLLM = 0.35
OLDEST_TESTS = hooks.py patches.py vllm_internals.py start_up.py gpu_choices.py serving.py
# These use no shared server, so they can run beside the longest group.
OWN_SERVERS = $(addprefix tests/entrypoints/,tenants cartesia/test_guards.py test_no_capacity.py test_other_model.py)
DATASET_ON_SERVER = tests/dataset/test_resuming.py

export PATH := $(CURDIR)/.venv/bin:$(PATH)
# Without cached bytecode, vLLM takes minutes to start.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-clients lint install browser nginx promtool ffprobe $(TEST_GROUPS)

demo: .venv/.runtime
	@examples/demo.sh $(MODEL) hello.wav $(PORT)

# Two groups run at a time, each in its own process, so that its engines end with it.
test: install browser nginx promtool ffprobe
	@$(MAKE) --jobs 2 --output-sync --keep-going $(TEST_GROUPS); status=$$?; \
	  $(HAS_BROWSER) || echo "SKIPPED the playground's browser tests: install Chromium to run them."; \
	  $(HAS_NGINX) || echo "SKIPPED the restarts behind a proxy: install nginx to run them."; \
	  $(HAS_PROMTOOL) || echo "SKIPPED the checks of the alert rules: install promtool to run them."; \
	  command -v ffprobe >/dev/null || echo "SKIPPED the checks of M4B files: install FFmpeg to run them."; \
	  exit $$status

test-server:
	$(PYTEST) tests/client tests/book $(DATASET_ON_SERVER) $(CLIENT_TESTS) tests/entrypoints $(addprefix --ignore=,$(OWN_SERVERS))

test-own-servers:
	$(PYTEST) $(OWN_SERVERS)

test-dataset:
	$(PYTEST) tests/dataset --ignore=$(DATASET_ON_SERVER)

test-engine:
	$(PYTEST) tests/engine tests/test_offline.py

test-release:
	$(PYTEST) tests/release

# The oldest vLLM that we support, in an environment of its own that shares uv's files.
test-oldest: .venv/oldest/.installed
	.venv/oldest/bin/pytest -q -rfEs $(addprefix tests/engine/test_,$(OLDEST_TESTS)) tests/engine/front/test_command.py -k "not every_worker"

test-rest:
	$(PYTEST) $(addprefix --ignore=tests/,client book dataset entrypoints engine test_offline.py release)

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

# The package is unpacked, not installed, as that would start a web server on port 80.
nginx: install browser
	@$(HAS_NGINX) \
	  || { mkdir -p .venv/nginx && cd .venv/nginx && { test "$$(id -u)" != 0 || apt-get update -qq; } \
	    && apt-get download -qq nginx && dpkg --extract nginx_*.deb .; } \
	  || echo "No nginx: install it to run the restarts behind a proxy."

# Older releases of Debian have it in the package of the server, which must not be started either.
promtool: nginx
	@$(HAS_PROMTOOL) \
	  || { mkdir -p .venv/prometheus && cd .venv/prometheus && { test "$$(id -u)" != 0 || apt-get update -qq; } \
	    && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } \
	    && dpkg --extract prom*.deb .; } \
	  || echo "No promtool: install Prometheus to run the checks of the alert rules."

# Only the tests use it, to read an M4B as others' programs do.
ffprobe: promtool
	@command -v ffprobe >/dev/null \
	  || { test "$$(id -u)" = 0 && apt-get update -qq \
	    && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends ffmpeg; } \
	  || echo "No ffprobe: install FFmpeg to run the checks of M4B files."

.venv/bin/uv:
	@test -d .venv || python3 -m venv .venv || uv venv --quiet --clear --seed .venv
	@.venv/bin/python -m ensurepip >/dev/null || true
	@.venv/bin/python -m pip install --quiet --disable-pip-version-check uv

.venv/.runtime: pyproject.toml | .venv/bin/uv
	@echo "Installing the plugin and vLLM into .venv. The first time, that is several gigabytes."
	@.venv/bin/uv pip install --quiet --python .venv --upgrade-package vllm --editable .
	@touch $@

# The makers' package is only compared against, so it comes without its dependencies.
.venv/.tests: .venv/.runtime
	.venv/bin/uv pip install --python .venv --group dev --editable '.[dataset]'
	.venv/bin/uv pip install --python .venv --no-deps voxcpm==2.0.3
	touch $@

.venv/oldest/.installed: pyproject.toml | .venv/bin/uv
	.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .venv/oldest
	.venv/bin/uv pip install --quiet --python .venv/oldest --editable . 'vllm==$(OLDEST_VLLM).*' \
	  pytest pytest-timeout
	touch $@
