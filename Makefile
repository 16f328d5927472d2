PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
REPRO := $(VENV)/bin/repro
READY := $(VENV)/.ready

# Variables reach the shell through the environment, so that their text is never run as a command.
export PROFILE ONLY SEEDS JOBS RANKS EXECUTOR WEIGHTS REPRO_DATA
option = $(if $($(1)),--$(2) "$$$(1)")
SELECTION = $(call option,PROFILE,profile) $(call option,ONLY,only) $(call option,SEEDS,seeds) $(if $(filter-out 0,$(FRESH)),--fresh)

.PHONY: help tables plan book publish test test-slow lint lab bench

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 12

tables: $(READY) ## Train what has no record, then build the book [PROFILE=demo ONLY= SEEDS= FRESH= JOBS= RANKS=1 EXECUTOR=local SLURM=]
	@$(REPRO) tables $(SELECTION) $(call option,JOBS,jobs) $(call option,RANKS,ranks) $(call option,EXECUTOR,executor) \
		$(foreach setting,$(SLURM),--slurm '$(subst ','\'',$(setting))')

plan: $(READY) ## Show which runs are left, with their time and memory [PROFILE=demo ONLY= SEEDS= JOBS=]
	@$(REPRO) plan $(SELECTION) $(call option,JOBS,jobs)

book: $(READY) ## Build the book from the records, without training [PROFILE=laptop]
	@$(REPRO) book $(call option,PROFILE,profile)

publish: $(READY) ## Copy new records into results/ and refresh the notebooks' outputs [PROFILE=, by default all]
	@$(REPRO) publish $(call option,PROFILE,profile)

# The notebooks' stored outputs are those of the published records, so they are checked with an empty work directory.
test: $(READY) ## Run the unit tests, and check the notebooks' outputs with nbval
	REPRO_WORK="$(abspath $(VENV))/no-work" OMP_NUM_THREADS=1 $(VENV)/bin/pytest -q -n 2 --dist loadfile --nbval --nbval-current-env tests notebooks

test-slow: $(READY) ## Run the tests that train for minutes or need a GPU
	OMP_NUM_THREADS=1 $(VENV)/bin/pytest -q -n 2 -m slow tests

lint: $(READY) ## Run ruff, mypy and import-linter
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

lab: $(READY) ## Open the notebooks in JupyterLab
	PATH="$(abspath $(VENV))/bin:$$PATH" jupyter lab notebooks $(if $(filter 0,$(shell id -u)),--allow-root)

bench: $(READY) ## Time training, validation, prediction and scoring beside their peers; needs REPRO_DATA [WEIGHTS=]
	@for name in train assign val predict video tile load smff score; do $(REPRO) bench $$name $(call option,WEIGHTS,weights) || exit; done

# Ultralytics asks for the OpenCV build that needs libGL, which servers lack. The headless build replaces it.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	$(VENV)/bin/python -m pip uninstall --quiet --yes opencv-python opencv-python-headless
	$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt opencv-python-headless
	touch $@
