#!/usr/bin/env bash
# Measure the figures of docs/using/coding.md and docs/using/labels.md:
#     scripts/measure/accuracy.sh $DATA [clinical] [banking77-13] [banking77-all]
# Figures go to runs/accuracy, and are copied to assets/results.
set -euo pipefail
data=$(realpath "$1")
shift
cd "$(dirname "$0")/../.."
work=runs/accuracy
mkdir -p $work

for part in ${@:-clinical banking77-13 banking77-all}; do
  export STEALTH_COMMAND="scripts/measure/accuracy.sh \$DATA $part"  # stored with the figures
  if [ "$part" = clinical ]; then
    # The other rows of `conditions` are search keywords, and many are loosely labelled.
    grep -E '"kind": "(name|consumer)"' "$data/eval/conditions.jsonl" > $work/conditions.jsonl
    [ -f runs/clinical-terms.jsonl ] || python -m scripts.models.clinical.terms "$data/train" runs/clinical-terms.jsonl
    stealth evaluate accuracy --data $work/conditions.jsonl "$data/eval/disease_names.jsonl" \
      --train runs/clinical-terms.jsonl --known "$data/train/icd10cm_index.jsonl" --out $work/clinical
    cp $work/clinical/accuracy.json assets/results/
    cp $work/clinical/accuracy.svg docs/images/
    continue
  fi
  python - "$data/train/banking77.jsonl" "${part#*-}" > "$work/$part.jsonl" <<'END'
import collections, json, random, sys

lines, seen = open(sys.argv[1]).readlines(), collections.Counter()
random.Random(0).shuffle(lines)
for line in lines:
    seen[label := json.loads(line)["label"]] += 1
    if sys.argv[2] == "all" or seen[label] <= int(sys.argv[2]):
        print(line, end="")
END
  stealth train --data "$work/$part.jsonl" --label-column label --minutes 3 --set off_topic=false --out "$work/$part"
  stealth index "$work/$part.jsonl" --label-column label --show-texts --model "$work/$part" --out "$work/$part-index" --replace
  stealth evaluate accuracy --data "$data/eval/finance.jsonl" --index "$work/$part-index" --out "$work/$part-figures"
  cp "$work/$part-figures/accuracy.json" "assets/results/accuracy-$part.json"
done
