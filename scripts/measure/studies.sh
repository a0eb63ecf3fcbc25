#!/usr/bin/env bash
# Run the studies behind docs/paper/replication.md: scripts/measure/studies.sh $DATA [STUDY...]
# It also takes `attacks` and `attacks-membership`, the audits behind docs/using/security.md,
# and `speed` and `speed-default`, the tables of docs/design/speed.md.
# Figures go to runs/studies, from which a repeat resumes, and are copied to assets/results.
set -euo pipefail
data=$(realpath "$1")
export DATA=$data  # so that the command stored with the figures says $DATA
shift
cd "$(dirname "$0")/../.."
mkdir -p runs/studies

domains=("$data"/eval/{general,ecommerce,medical,technical,content,reading,corporate,finance,legal}.jsonl)
clinical=(--data icd10-short --held-out)

audit() {
  stealth attack "$@" --json > "runs/studies/$study.json"
  cp "runs/studies/$study.json" assets/results/
}

timing() {
  grep -E '"kind": "(name|consumer)"' "$data/eval/conditions.jsonl" > runs/conditions.jsonl
  STEALTH_COMMAND="scripts/measure/studies.sh \$DATA $study" OMP_NUM_THREADS=1 \
    stealth evaluate speed "$@" --out "runs/studies/$study"
  cp "runs/studies/$study/speed.json" "assets/results/$study.json"
}

for study in ${@:-downstream benchmark coverage thresholds clustering alignment keys losses architecture}; do
  case $study in
    attacks)
      python -c "from stealth_model.data import load_records
print(*(row.text for row in load_records('icd10-short') if '#' not in row.id), sep='\n')" \
        > runs/studies/icd10-descriptions.txt
      STEALTH_COMMAND='scripts/measure/studies.sh $DATA attacks' \
        audit --data runs/studies/icd10-descriptions.txt
      continue ;;
    attacks-membership)
      audit membership --data icd10-short --model byte --limit 3000
      continue ;;
    speed)
      timing --only runtimes --data "$data"/eval/{general,legal}.jsonl --model full --lookup scan \
        --repeats 11 --coding runs/conditions.jsonl
      continue ;;
    speed-default)
      timing --only default --notes "$data/dev/visits.jsonl" --data runs/conditions.jsonl \
        --limit 100000 --repeats 5
      continue ;;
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
