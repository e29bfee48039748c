# Each target makes a virtual environment of its own, so all that it needs is Python 3.11 or later.
PYTHON ?= python3
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench booking-artifact demo mutants mixed-sim samples test test-integration test-lowest test-recipes lint clean

demo: .venv-demo/installed
	.venv-demo/bin/sharness demo
	@rm -rf sim-artifacts/demo
	@echo; echo "The simulator finds a lost write in a small replicated store, then replays and shrinks it."
	@echo; $(call failing,.venv-demo/bin/sharness-sim run lost-write --runs 500 --out sim-artifacts/demo)
	@echo; $(call failing,.venv-demo/bin/sharness-sim replay sim-artifacts/demo/lost-write-*.json)
	@echo; $(call failing,.venv-demo/bin/sharness-sim shrink sim-artifacts/demo/lost-write-*.json -o sim-artifacts/demo/shrunk.json)
	@echo; echo "To read it: .venv-demo/bin/sharness-sim inspect sim-artifacts/demo/shrunk.json [--html run.html]"

# Records the tutorial's artifacts anew, as is needed after a change to the protocol or the engine.
booking-artifact: .venv-demo/installed
	@rm -rf sim-artifacts/booking
	@$(call failing,.venv-demo/bin/python examples/booking/clinic_sim.py run booking --runs 500 --out sim-artifacts/booking)
	@$(call failing,.venv-demo/bin/python examples/booking/clinic_sim.py shrink sim-artifacts/booking/*.json -o examples/booking/double-booking.json)
	@rm -rf sim-artifacts/refunds
	@$(call failing,.venv-demo/bin/python examples/refunds/shop_sim.py run refunds --runs 20 --out sim-artifacts/refunds)
	@$(call failing,.venv-demo/bin/python examples/refunds/shop_sim.py shrink sim-artifacts/refunds/*.json --max-runs 60 -o examples/refunds/double-refund.json)

# Shows and runs a simulator command that is meant to end in a violation, which is status 1.
failing = echo '$$' $(1); $(1); test $$? -eq 1

# Many tests start a cluster of processes of their own, so two run at a time, however many cores there are.
test: .venv-test/installed
	.venv-test/bin/pytest -n 2 $(ARGS)

# The whole suite, on the oldest version of each dependency that pyproject.toml allows.
test-lowest:
	@$(PYTHON) -m venv --clear .venv-lowest
	@.venv-lowest/bin/python -m pip install --quiet --disable-pip-version-check uv
	@.venv-lowest/bin/uv pip install --quiet --python .venv-lowest --resolution lowest-direct --editable '.[test,redis,postgres]'
	.venv-lowest/bin/pytest -n 2 $(ARGS)

# Not part of CI: it takes many CPU minutes. ARGS="--help" lists its options.
mutants: .venv-test/installed
	.venv-test/bin/python -m mutants $(ARGS)

# Writes tests/release/samples/$(VERSION). Samples that have been released are never written again.
samples: .venv-test/installed
	PYTHONPATH=tests .venv-test/bin/python tests/release/write_samples.py tests/release/samples/$(or $(VERSION),$(error name a folder, as in make samples VERSION=v3))

# This one also needs npm, of any version, to fetch Node 24 and the hosts; the Debian packages that
# .ci/run installs; and root, for the tests in network namespaces.
test-integration: .venv-integration/installed .node/installed
	.venv-integration/bin/pytest tests/integration $(ARGS)

# Not part of CI: the two hosts are 700 MB. Each is the version that docs/waking/exec.md names.
test-recipes: .venv-test/installed .node/installed
	@PATH="$(CURDIR)/.node/runtime/node_modules/.bin:$$PATH" $(NPM_INSTALL) --prefix .node/recipes @anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3
	PATH="$(CURDIR)/.node/recipes/node_modules/.bin:$(CURDIR)/.node/runtime/node_modules/.bin:$$PATH" .venv-test/bin/pytest tests/recipes $(ARGS)

# The commands of sharness-sim, on campaigns in which some Nodes run the released code. See CONTRIBUTING.md.
mixed-sim: .venv-test/installed
	PYTHONPATH=tests .venv-test/bin/python -m integration.mixed_scenarios $(or $(ARGS),list)

# This one wants a quiet Linux machine, and Debian's nats-server. See docs/performance.md.
bench: .venv-bench/installed
	-@$(MAKE) --silent .venv-synapse/installed
	.venv-bench/bin/python -m benchmarks.run $(ARGS)

# Synapse keeps its own dependencies. If it cannot be installed, the benchmark goes on without it.
.venv-synapse/installed:
	@echo "Installing into .venv-synapse (once)"
	@$(PYTHON) -m venv .venv-synapse
	@.venv-synapse/bin/python -m pip install --quiet --disable-pip-version-check matrix-synapse
	@touch $@

lint: .venv-lint/installed
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/ruff check .
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

clean:
	rm -rf .venv-* .node .*_cache .hypothesis dist sim-artifacts

EXTRAS_test = [test]
EXTRAS_integration = [integration]
EXTRAS_bench = [bench]
EXTRAS_lint = [lint]

.venv-%/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sharness needs Python 3.11 or later: name one, as in make PYTHON=python3.12")'
	@echo "Installing into .venv-$* (once)"
	@$(PYTHON) -m venv .venv-$*
	@.venv-$*/bin/python -m pip install --quiet --disable-pip-version-check --editable '.$(EXTRAS_$*)'
	@touch $@

NPM_INSTALL = npm install --no-package-lock --no-audit --no-fund --loglevel=error

# Node comes first, because npm chooses dependencies to suit the Node that it runs on.
.node/installed: tests/integration/package.json
	@echo "Installing into .node (once)"
	@mkdir -p .node/runtime && cp $< .node/
	@$(NPM_INSTALL) --prefix .node/runtime node@24.24.0
	@PATH="$(CURDIR)/.node/runtime/node_modules/.bin:$$PATH" $(NPM_INSTALL) --prefix .node --ignore-scripts
	@touch $@
