#!/usr/bin/env bash
# Tests `memplan plan` and `memplan verify`. Usage: plan_test.sh MEMPLAN FIXTURES
set -euo pipefail

memplan=$1
fixtures=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# expect STATUS TEXT ARGUMENT...
expect() {
  local wanted=$1 text=$2 status=0 output
  shift 2
  output=$("$memplan" "$@" 2>&1) || status=$?
  [[ $status == "$wanted" && $output == *"$text"* ]] || fail "memplan $*: status $status: $output"
}

# Every pairing of input and output formats.
for output in plan.json plan.CSV; do
  expect 0 "peak 192 bytes, bound 192, proven optimal" plan "$fixtures/trace_v1.json" -o $output
  expect 0 "valid: 3 buffers, peak 192" verify $output
  expect 0 "peak 107 bytes" plan "$fixtures/plan_v1.csv" -o $output
  expect 0 "valid: 4 buffers, peak 107" verify $output
done
cmp plan.CSV "$fixtures/plan_v1.csv"
expect 0 "peak 320 bytes" plan "$fixtures/plans_v1.json" --strategy naive -o plan.json

# Alignment keeps this one above its bound of 6.
printf 'id,lower,upper,size,alignment\na,0,2,3,4\nb,1,3,3,4\n' >tight.csv
expect 2 "proven impossible: any plan needs at least 7" plan tight.csv --capacity 6 -o none.csv
expect 3 "ran out of time" plan tight.csv --capacity 6 --time-limit 0 -o none.csv
expect 0 "peak 7 bytes" plan tight.csv --capacity 1KiB -o plan.csv
printf 'id,lower,upper,size\na,0,1,1024\n' >kibibyte.csv
expect 0 "peak 1024 bytes" plan kibibyte.csv --capacity 1K -o plan.csv

expect 1 "choose from suite" plan tight.csv --strategy best -o none.csv
expect 1 "time limit" plan tight.csv --time-limit=-1 -o none.csv
expect 105 "--capacity" plan tight.csv --capacity=-1 -o none.csv
expect 1 "cannot read absent.csv" plan absent.csv -o none.csv
expect 1 "cannot write absent/plan.csv" plan tight.csv -o absent/plan.csv
[[ ! -e none.csv ]] || fail "a failed plan left a file"

expect 1 "a trace, not a plan" verify "$fixtures/trace_v1.json"
expect 1 "no offset column" verify tight.csv
printf 'id,lower,upper,size,offset\na,0,2,3,0\nb,1,3,3,\n' >partial.csv
expect 1 "id 'b' has no offset" verify partial.csv
printf 'id,lower,upper,size,offset\na,0,2,3,0\nb,1,3,3,2\n' >overlap.csv
expect 1 "line 2 (id 'a') and line 3 (id 'b') overlap" verify overlap.csv

# Files past the limits are refused within a cap of 1 GB.
truncate --size=2G huge.json huge.csv
head -c 1000000 /dev/zero | tr '\0' '[' >deep.json
sed -E 's/\["a",[0-9]+/["a",17592186044416/' "$fixtures/trace_v1.json" >wide.json
(
  ulimit -v 1000000
  expect 1 "larger than the limit" plan huge.json -o none.csv
  expect 1 "larger than the limit" plan huge.csv -o none.csv
  expect 1 "levels of nesting" plan deep.json -o none.csv
  expect 1 "limit" plan wide.json -o none.csv
)
awk 'BEGIN { print "id,lower,upper,size"; for (i = 0; i < 1000000; i++) print i "," i "," i + 9 ",64" }' >many.csv
(
  ulimit -v 100000
  expect 1 "ran out of memory" plan many.csv -o none.csv
)

# Ctrl-C during a search that cannot end: alignment puts the bound out of reach, among too many
# orders to prove it.
awk 'BEGIN {
  print "id,lower,upper,size,alignment"
  for (i = 0; i < 300; i++) print i "," i % 50 "," i % 50 + 5 + i % 23 "," 1 + i * 7919 % 997 "," 3 + i % 61
}' >hard.csv
"$memplan" plan hard.csv --time-limit 250 -o best.csv >/dev/null &
planner=$!
# The handlers are in place once SIGTERM, bit 14, is among the caught signals.
until ((0x$(awk '/SigCgt/ { print $2 }' /proc/$planner/status) >> 14 & 1)) &&
  [[ /proc/$planner/exe -ef $memplan ]]; do sleep 0.02; done
kill -INT $planner
status=0
wait $planner || status=$?
[[ $status == 130 ]] || fail "Ctrl-C gave status $status"
expect 0 "valid: 300 buffers" verify best.csv
