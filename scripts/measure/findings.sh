#!/usr/bin/env bash
# Measure the figures for findings and for visits: scripts/measure/findings.sh $DATA
# Figures go to runs/findings-study, and are copied to assets/results.
set -euo pipefail
data=$(realpath "$1")
cd "$(dirname "$0")/../.."
work=runs/findings-study
mkdir -p $work
export STEALTH_COMMAND="scripts/measure/findings.sh \$DATA"  # stored with the figures

if [ ! -d $work/medspacy ]; then
  python -m venv $work/medspacy
  $work/medspacy/bin/pip install --quiet medspacy==1.3.1
fi
for name in case_reports history negation; do
  [ -f $work/$name.jsonl ] ||
    $work/medspacy/bin/python scripts/measure/medspacy_context.py "$data/eval/$name.jsonl" $work/$name.jsonl
done
grep '"kind": "name"' "$data/eval/conditions.jsonl" > $work/names.jsonl
stealth evaluate findings --data $work/{case_reports,history,negation,names}.jsonl \
  "$data/eval/coded_cases.jsonl" --out $work
stealth evaluate visits --data "$data/eval/visits.jsonl" --out $work
cp $work/findings.json $work/visits.json assets/results/
