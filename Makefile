PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# faiss-gpu has wheels only for x86-64 Linux.
REQUIREMENTS ?= $(shell [ "$$(uname -sm)" = "Linux x86_64" ] && nvidia-smi -L >/dev/null 2>&1 && echo requirements-gpu.txt || echo requirements.txt)

.PHONY: demo setup test test-slim lint gpu-check clinical findings

demo: setup
	$(BIN)/streamlit run app.py

setup: $(VENV)/.installed

# xdist's own order leaves the files with a few slow tests to the end, while other cores idle.
test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

# Downloads the slim distribution's dependencies into an empty environment.
test-slim: $(VENV)/.installed-dev
	$(BIN)/pytest tests/packaging/fresh_install.py

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy stealth_kernels stealth_model app.py pages scripts slim

# Installs nothing, as a GPU machine may have no network: it runs .venv's Python, or else $(PYTHON).
gpu-check:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m tests.benchmarks $(OPTIONS)

# Rebuilds the shipped model: make clinical DATA=<the folder of docs/paper/data.md>. A repeat resumes.
# OPTIONS go to both runs of training. The head reads this model's states, so rebuild it afterwards.
clinical: runs/clinical-terms.jsonl | setup
	$(BIN)/stealth train --config configs/clinical.toml --data $< --out runs/clinical-first $(OPTIONS)
	$(BIN)/python -m scripts.models.clinical.review runs/clinical-first $< runs/clinical-review.jsonl
	$(BIN)/stealth train --config configs/clinical.toml --data runs/clinical-review.jsonl --out runs/clinical \
		--start-from runs/clinical-first --epochs 1 --learning-rate 2e-4 --set validation_size=1400 \
		--set keep=0.75 --set pull=1 $(OPTIONS)
	cd runs/clinical && cp README.md report.json curves.jsonl space.json projection.safetensors \
		tuning.safetensors.gz ../../assets/models/clinical
	$(BIN)/python -m scripts.models.clinical.categories

# Rebuilds the findings head, its glossary and the codes' calibration, from the same DATA.
findings: runs/clinical-terms.jsonl | setup
	$(BIN)/python -m scripts.models.findings.train $(DATA)/train $< runs/findings
	cp runs/findings/findings.json runs/findings/findings.safetensors assets/models/findings
	$(BIN)/python -m scripts.models.findings.glossary $(DATA)/train assets/models/findings
	$(BIN)/python -m scripts.models.findings.terms $(DATA)/train assets/models/findings
	$(BIN)/python -m scripts.models.findings.calibrate $(DATA)/train assets/models/findings

runs/clinical-terms.jsonl: | setup
	$(BIN)/python -m scripts.models.clinical.terms $(DATA)/train $@

# The project goes in with --no-deps: its metadata asks for faiss-cpu, which would replace faiss-gpu.
$(VENV)/.installed: pyproject.toml requirements-common.txt $(REQUIREMENTS)
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("STEALTH needs Python 3.11 or later. Run: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip uninstall --quiet --yes faiss-cpu faiss-gpu 2>/dev/null
	$(BIN)/pip install --requirement $(REQUIREMENTS)
	$(BIN)/pip install --no-deps --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed requirements-dev.txt
	$(BIN)/pip install --requirement requirements-dev.txt
	touch $@
