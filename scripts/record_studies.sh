#!/usr/bin/env bash
# Run the studies behind docs/replication.md: scripts/record_studies.sh $DATA [STUDY...]
# Figures go to runs/studies, from which a repeat resumes, and are copied to assets/results.
set -euo pipefail
data=$(realpath "$1")
shift
cd "$(dirname "$0")/.."

domains=("$data"/eval/{general,ecommerce,medical,technical,content,reading,corporate,finance,legal}.jsonl)
clinical=(--data icd10-short --held-out)

for study in ${@:-downstream benchmark coverage thresholds clustering alignment keys losses architecture}; do
  case $study in
    downstream)
      options=(--data "$data"/eval/{stsb_pairs,finance,disease_names}.jsonl --train "$data/train/banking77.jsonl"
        --index icd10-short) ;;
    benchmark) options=(--data "${domains[@]}" --limit 500 --queries 50) ;;
    coverage | thresholds | clustering | alignment) options=("${clinical[@]}") ;;
    *) options=(--data icd10-short) ;;
  esac
  stealth evaluate "$study" "${options[@]}" --out runs/studies
  cp "runs/studies/$study.json" assets/results/
done
