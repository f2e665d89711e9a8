# Every target sets up what it needs under .conda/.
ifneq ($(words $(CURDIR)),1)
$(error Move the checkout to a path without spaces: conda's compilers cannot work in "$(CURDIR)")
endif
ENV := $(CURDIR)/.conda/default
HIPPYLIB := $(CURDIR)/.conda/hippylib
PYEMU := $(CURDIR)/.conda/pyemu
DOCS := $(CURDIR)/.conda/docs
BOOTSTRAP := $(CURDIR)/.conda/bootstrap
# Not conda itself: version 26.7 takes `nodefaults` in an environment file for a channel to fetch.
FOUND := $(shell command -v micromamba || command -v mamba)
CONDA := $(or $(FOUND),$(BOOTSTRAP)/bin/micromamba)
NEEDS_CONDA := $(if $(FOUND),,.conda/bootstrap/bin/micromamba)
RUN := env PATH="$(ENV)/bin:$$PATH"

.PHONY: demo docs env env-gpu env-hippylib env-pyemu test test-slow test-hippylib lint bench bench-pde bench-large bench-files bench-searches bench-time bench-posteriors bench-verification bench-surrogate bench-gpu

demo: env
	$(RUN) oed design subsurface --budget 8 --out results/demo --force

env: .conda/default/.installed

env-hippylib: .conda/hippylib/.installed

env-pyemu: .conda/pyemu/.installed

env-gpu: | $(NEEDS_CONDA)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.conda/gpu" --file environment-gpu.yml
	.conda/gpu/bin/pip install --quiet --editable .

# Ranks that wait should yield: a test may run more of them than there are cores.
test test-slow: export MPIR_CVAR_CH4_PROGRESS_THROTTLE = 1
test test-slow: export OMP_NUM_THREADS = 1
test: env
	$(RUN) pytest -q -n 2 --dist loadfile --no-loadscope-reorder
	$(RUN) mpirun -n 2 python -m pytest -q -x -m "parallel and not slow" -p no:cacheprovider

test-slow: env
	$(RUN) pytest -q -n 2 --dist loadfile --no-loadscope-reorder -m slow
	$(RUN) mpirun -n 2 python -m pytest -q -x -m "parallel and slow" -p no:cacheprovider

test-hippylib: env env-hippylib
	$(RUN) pytest -q -m hippylib tests/test_hippylib.py

lint: env
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy
	$(RUN) lint-imports

# The manual, as a site that works offline. Any broken link, name or formula is an error.
docs: .conda/docs/.installed
	rm -rf build/manual build/manual-source
	mkdir -p build/manual-source
	cp -R docs drivers CHANGELOG.md build/manual-source
	cp README.md build/manual-source/index.md
	"$(DOCS)/bin/sphinx-build" --quiet --fail-on-warning --conf-dir docs/sphinx \
	    --doctree-dir build/manual-source/.doctrees build/manual-source build/manual
	@echo "Open build/manual/index.html"

bench: test-slow bench-pde bench-large bench-files bench-searches bench-time bench-posteriors bench-verification bench-surrogate

# About ten minutes.
bench-pde: env env-hippylib
	for name in robust_design laplace scaling many_candidates redesign site_models verbs; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About ten minutes, and 4 GB on each of two ranks.
bench-large: env
	$(RUN) python benchmarks/large.py

# About five minutes.
bench-files: env env-pyemu
	for name in tables mesh_files data_worth; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About an hour, most of it in the searches of release 0.1.0.
bench-searches: env
	for name in searches simulation_search certificate; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done

# About fifteen minutes.
bench-time: env env-hippylib
	$(RUN) python benchmarks/transient.py
	$(RUN) python benchmarks/experiments.py

# About three hours.
bench-posteriors: export OMP_NUM_THREADS = 1
bench-posteriors: env env-hippylib
	$(RUN) mpirun -n 2 python benchmarks/intervals.py
	$(RUN) python benchmarks/sampling.py

# About two hours.
bench-verification: export OMP_NUM_THREADS = 1
bench-verification: env
	$(RUN) mpirun -n 2 python benchmarks/ranges.py
	$(RUN) python benchmarks/verified_design.py

# About two hours.
bench-surrogate: env
	for name in surrogate_training surrogate_posteriors surrogate_densities; do \
	    $(RUN) python benchmarks/$$name.py || exit 1; \
	done
	$(RUN) mpirun -n 2 python drivers/compare.py results/compare --force
	$(RUN) python drivers/sequential_design.py results/surrogates/darcy.safetensors --force
	$(RUN) python benchmarks/next_sensor.py results/surrogates/darcy.safetensors
	$(RUN) python benchmarks/surrogate_accuracy.py bvp --out results/bvp

# It needs an NVIDIA GPU, and no FEniCSx. Where torch and the toolkit are installed
# already, `make bench-gpu PYTHON=python` uses them and builds no environment.
bench-gpu: $(if $(PYTHON),,$(if $(wildcard .conda/gpu/bin/oed),,env-gpu))
	$(or $(PYTHON),.conda/gpu/bin/python) benchmarks/gpu.py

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

.conda/pyemu/.installed: environment-pyemu.yml | $(NEEDS_CONDA)
	rm -rf "$(PYEMU)"
	"$(CONDA)" env create --yes --quiet --prefix "$(PYEMU)" --file $<
	touch $@

.conda/docs/.installed: docs/sphinx/environment.yml | $(NEEDS_CONDA)
	rm -rf "$(DOCS)"
	"$(CONDA)" env create --yes --quiet --prefix "$(DOCS)" --file $<
	touch $@

.conda/bootstrap/bin/micromamba:
	python3 -m pip install --quiet --upgrade --target .conda/rattler py-rattler==0.30.0
	PYTHONPATH=.conda/rattler python3 .ci/install_micromamba.py "$(BOOTSTRAP)"
