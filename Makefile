# Every target sets up what it needs under .conda/.
ifneq ($(words $(CURDIR)),1)
$(error Move the checkout to a path without spaces: conda's compilers cannot work in "$(CURDIR)")
endif
ENV := $(CURDIR)/.conda/default
HIPPYLIB := $(CURDIR)/.conda/hippylib
BOOTSTRAP := $(CURDIR)/.conda/bootstrap
# Not conda itself: version 26.7 takes `nodefaults` in an environment file for a channel to fetch.
FOUND := $(shell command -v micromamba || command -v mamba)
CONDA := $(or $(FOUND),$(BOOTSTRAP)/bin/micromamba)
NEEDS_CONDA := $(if $(FOUND),,.conda/bootstrap/bin/micromamba)
RUN := env PATH="$(ENV)/bin:$$PATH"

.PHONY: demo env env-hippylib test test-hippylib lint bench bench-pde bench-surrogate

demo: env
	$(RUN) oed design subsurface --budget 8 --out results/demo --force

env: .conda/default/.installed

env-hippylib: .conda/hippylib/.installed

# Ranks that wait should yield: a test may run more of them than there are cores.
test: export MPIR_CVAR_CH4_PROGRESS_THROTTLE = 1
test: export OMP_NUM_THREADS = 1
test: env
	$(RUN) pytest -q -n 2 --dist loadfile
	$(RUN) mpirun -n 2 python -m pytest -q -x -m parallel -p no:cacheprovider

test-hippylib: env env-hippylib
	$(RUN) pytest -q -m hippylib tests/test_hippylib.py

lint: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

bench: bench-pde bench-surrogate

# About ten minutes.
bench-pde: env env-hippylib
	for name in robust_design laplace scaling many_candidates redesign verbs large; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About two hours.
bench-surrogate: env
	$(RUN) python benchmarks/surrogate_accuracy.py bvp --out results/bvp
	$(RUN) python benchmarks/surrogate_accuracy.py darcy --out results/darcy
	$(RUN) python drivers/compare.py results/compare --force
	$(RUN) mpirun -n 2 python drivers/sequential_design.py results/compare/darcy/surrogate.safetensors --force
	$(RUN) python benchmarks/next_sensor.py results/compare/darcy/surrogate.safetensors

.conda/default/.installed: .conda/default/.created pyproject.toml
	$(RUN) python -m pip install --quiet --editable . import-linter==2.18
	touch $@

.conda/default/.created: environment.yml | $(NEEDS_CONDA)
	rm -rf "$(ENV)"
	"$(CONDA)" env create --yes --quiet --prefix "$(ENV)" --file $<
	touch $@

.conda/hippylib/.installed: environment-hippylib.yml | $(NEEDS_CONDA)
	rm -rf "$(HIPPYLIB)"
	"$(CONDA)" env create --yes --quiet --prefix "$(HIPPYLIB)" --file $<
	touch $@

.conda/bootstrap/bin/micromamba:
	python3 -m pip install --quiet --upgrade --target .conda/rattler py-rattler==0.30.0
	PYTHONPATH=.conda/rattler python3 .ci/install_micromamba.py "$(BOOTSTRAP)"
