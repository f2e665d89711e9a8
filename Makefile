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

.PHONY: demo docs env env-gpu env-hippylib env-pyemu test test-examples test-slow test-hippylib lint calibration
.PHONY: bench bench-pde bench-large bench-files bench-searches bench-time bench-posteriors bench-verification bench-engines bench-surrogate bench-gpu

demo: env
	$(RUN) oed design subsurface --budget 8 --out results/demo --force

env: .conda/default/.installed

env-hippylib: .conda/hippylib/.installed

env-pyemu: .conda/pyemu/.installed

env-gpu: | $(NEEDS_CONDA)
	"$(CONDA)" env create --yes --quiet --prefix "$(CURDIR)/.conda/gpu" --file environment-gpu.yml
	.conda/gpu/bin/pip install --quiet --editable .

# Ranks that wait should yield: a test may run more of them than there are cores.
test test-examples test-slow: export MPIR_CVAR_CH4_PROGRESS_THROTTLE = 1
test test-examples test-slow: export OMP_NUM_THREADS = 1
# The tests start Python hundreds of times, which should not compile the package each time.
test test-examples test-slow: export PYTHONDONTWRITEBYTECODE =
test: env
	$(RUN) pytest -q -n 2 --dist loadfile --no-loadscope-reorder
	$(RUN) mpirun -n 2 python -m pytest -q -x -m "parallel and not slow" -p no:cacheprovider

test-examples: env
	$(RUN) pytest -q -n 2 --maxschedchunk 1 -m examples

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

# How often stated ranges and intervals hold the truth, over hundreds of seeds. It takes hours.
calibration: env
	$(RUN) OMP_NUM_THREADS=1 mpirun -n 2 python benchmarks/intervals.py
	$(RUN) OMP_NUM_THREADS=1 mpirun -n 2 python benchmarks/ranges.py

# Every timing in the manual. Each benchmark leaves a stamp, so a run that was stopped goes on
# where it was, unless the code has changed. Delete results/ to run them all again.
bench: bench-pde bench-large bench-files bench-searches bench-time bench-posteriors bench-verification bench-engines bench-surrogate

stamps = $(1:%=results/%.done)
bench-pde: $(call stamps,robust_design laplace scaling many_candidates redesign site_models verbs)
bench-large: $(call stamps,large)
bench-files: $(call stamps,tables mesh_files data_worth)
bench-searches: $(call stamps,searches simulation_search certificate)
bench-time: $(call stamps,transient experiments)
bench-posteriors: $(call stamps,sampling)
bench-verification: $(call stamps,verified_design)
bench-engines: $(call stamps,compare)
bench-surrogate: $(call stamps,surrogate_training surrogate_posteriors surrogate_densities surrogate_accuracy sequential)

PACKAGE := $(shell find oedtoolkit -name '*.py')
results/%.done: export OMP_NUM_THREADS = 1
results/%.done: benchmarks/%.py $(PACKAGE) | env env-hippylib env-pyemu
	$(RUN) python $<
	touch $@

results/compare.done: drivers/compare.py $(PACKAGE) | env
	$(RUN) mpirun -n 2 python $< results/compare --force
	$(RUN) mpirun -n 2 oed compare source --set noise=0.02 --budget 3 --out results/compare/noisy-source --force
	touch $@

results/sequential.done: drivers/sequential_design.py results/surrogate_posteriors.done
	$(RUN) mpirun -n 2 python $< results/surrogates/darcy.safetensors --force
	$(RUN) python benchmarks/next_sensor.py results/surrogates/darcy.safetensors
	touch $@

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
