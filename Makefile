PYTHON ?= python3
BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check -c constraints.txt

BOUNDS_CHECKED := tests/test_kernels.py tests/test_formats.py tests/test_*_models.py tests/test_large_tables.py

.PHONY: demo test test-oldest test-newest docs bench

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

# With the lowest or the highest versions that pyproject.toml allows, and any Python: make test-oldest PYTHON=python3.12
test-oldest test-newest: test-%:
	$(PYTHON) -m venv --clear build/$*
	grep -oE '"[a-z-]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/$(if $(filter oldest,$*),==,>=)/' > build/$*/pins.txt
	build/$*/bin/python -m pip install --quiet --disable-pip-version-check -c build/$*/pins.txt ".[dev]"
	build/$*/bin/pytest -n 2 --dist loadfile

docs: .venv/installed
	$(BIN)/python docs/make_reference.py

bench: .venv-bench/installed
	@test -n "$(DATA)" || { echo "Say where the data sets are: make bench DATA=folder"; exit 2; }
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE .venv-bench/bin/python -m benchmarks "$(DATA)" $(ONLY)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) -e ".[serve]"
	@touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python $(INSTALL) -e ".[dev]"
	@touch $@

.venv-bench/installed: pyproject.toml constraints.txt benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(INSTALL) -e ".[all]" -r benchmarks/requirements.txt
	@touch $@
