#!/usr/bin/env bash
# Measure the figures of docs/findings.md: scripts/record_findings.sh $DATA
# Figures go to runs/findings-study, and are copied to assets/results.
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/.."
work=runs/findings-study
mkdir -p $work

if [ ! -f $work/negation.jsonl ]; then
  python -m venv $work/medspacy
  $work/medspacy/bin/pip install --quiet medspacy==1.3.1
  $work/medspacy/bin/python scripts/findings_context.py "$data/eval/negation.jsonl" $work/negation.jsonl
fi
# The other rows of `conditions` are search keywords.
grep -E '"kind": "(name|consumer)"' "$data/eval/conditions.jsonl" > $work/conditions.jsonl
python -m stealth_model evaluate findings --data $work/negation.jsonl $work/conditions.jsonl --out $work
cp $work/findings.json assets/results/
