BIN := .venv/bin

.PHONY: setup smoke test test-full lint lock

setup:
	@scripts/setup

smoke: setup
	$(BIN)/kmatrix smoke -o out/smoke --force

test: setup
	$(BIN)/pytest

test-full: setup
	$(BIN)/pytest -m 'not optin'

lint: setup
	@scripts/lint

# Needs uv. Run it after changing the dependencies in pyproject.toml.
lock:
	uv pip compile --quiet --universal --python-version 3.11 --generate-hashes --no-header --no-annotate \
		--group dev pyproject.toml -o requirements.lock
