VERSION := $(shell cat .python-version)
BIN := .venv/bin
# Only ready builds are taken, so a library that has none fails at once instead of compiling for minutes.
INSTALL := -m pip install --quiet --disable-pip-version-check --only-binary :all: -c constraints.txt
new_venv = python=$$(tools/find-python $(1)) && "$$python" -m venv --clear $(2)

BOUNDS_CHECKED := tests/linalg tests/store/test_formats.py tests/models/test_*_models.py tests/io/test_large_tables.py

.PHONY: demo test test-3.15 docs bench

demo: .venv/installed
	@mkdir -p build
	$(BIN)/penchant evaluate examples/ratings.csv --by last --test 0.2
	@echo
	$(BIN)/penchant train examples/ratings.csv --items examples/movies.csv -o build/films.penchant
	@echo
	$(BIN)/penchant recommend build/films.penchant --user 8 --reasons
	@echo
	@echo "To explore it in a browser, run this and open http://127.0.0.1:8000"
	@echo "    $(BIN)/penchant serve build/films.penchant"

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -n 2 --dist loadfile -m "not processes" $(BOUNDS_CHECKED)

# The installed package on Python 3.15, with every extra that has builds for it.
test-3.15:
	@$(call new_venv,3.15,build/3.15)
	build/3.15/bin/python $(INSTALL) ".[excel,plot,sklearn,tune]" pytest xlsxwriter
	build/3.15/bin/pytest tests/test_installed.py

docs: .venv/installed-dev
	$(BIN)/python docs/make_reference.py
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir build/doctrees . build/site
	@echo "The manual is at build/site/index.html"

bench: .venv-bench/installed
	@test -n "$(DATA)" || { echo "Say where the data sets are: make bench DATA=folder"; exit 2; }
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m benchmarks "$(DATA)" $(ONLY)

.venv/installed: .python-version pyproject.toml constraints.txt
	@$(call new_venv,$(VERSION),.venv)
	$(BIN)/python $(INSTALL) -e ".[serve]"
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python $(INSTALL) -e ".[dev]"
	@touch $@

.venv-bench/installed: .python-version pyproject.toml constraints.txt benchmarks/requirements.txt
	@$(call new_venv,$(VERSION),.venv-bench)
	.venv-bench/bin/python $(INSTALL) -e ".[all]" -r benchmarks/requirements.txt
	@touch $@
