#!/bin/sh
# Stands in for a workload, and for its twin, without doing any work.
# `--behave` picks how it ends, and `--compile` how its `--compile-only` does. Each start adds a line to $JOURNAL.

name=$(basename "$0" _twin.py)
line="$name $*${BURNMARK_KERNEL_CACHE:+ cache=$BURNMARK_KERNEL_CACHE}"
behave=ok backend=cpu implementation=tuned batch=8 memory=999999999 out='' export='' from=''
compile=ok compile_only='' buffer=999999999
while [ $# -gt 0 ]; do
    case $1 in
    --list-devices) exec cat "$DEVICES" ;;
    --describe) exec cat "$(dirname "$0")/$name.json" ;;
    --compile-only) compile_only=yes ;;
    --compile) compile=$2 ;;
    --buffer) buffer=$2 ;;
    --behave) behave=$2 ;;
    --backend) backend=$2 ;;
    --implementation) implementation=$2 ;;
    --batch-size) batch=$2 ;;
    --memory) memory=$2 ;;
    --out) out=$2 ;;
    --export) export=$2 ;;
    --from) from=$2 ;;
    esac
    shift
done
echo "$line" >>"$JOURNAL"

if [ -n "$compile_only" ]; then
    echo $$ >>"$JOURNAL.compilers"
    [ "$backend" = cuda ] && driver=cuda || driver=mesa
    mkdir -p "$BURNMARK_KERNEL_CACHE/drivers/$driver"
    echo "$name" | tee -a "$BURNMARK_KERNEL_CACHE/drivers/$driver/shaders" >>"$BURNMARK_KERNEL_CACHE/kernels"
    case $compile in
    fail) echo "no such instruction" >&2 && exit 1 ;;
    hang) [ -e "$JOURNAL.release" ] || exec sleep 60 ;;
    in-company) until [ "$(wc -l <"$JOURNAL.compilers")" -gt 1 ]; do sleep 0.01; done ;;
    esac
    exit 0
elif [ "$behave" = usage ]; then
    printf 'error: unexpected argument in /home/someone/flags.toml\n\nUsage: %s\n' "$name" >&2
    exit 2
elif [ -n "$export" ]; then
    mkdir -p "$export" && echo "$batch" >"$export/batch"
    exit
elif [ -n "$from" ]; then
    batch=$(cat "$from/batch") || exit 2
fi
[ -e "$out/record.json" ] && echo "error: $out holds a run" >&2 && exit 2
mkdir -p "$out"

record() {
    cat >"$out/record.json" <<END
{"schema": 1, "run_id": "$$", "workload": "$name", "implementation": "$implementation",
 "status": "$1", "device": {"backend": "$backend", "name": "Device"}, "from_the_future": 7,
 "settings": {"batch_size": $batch}, "check": {"status": "$2", "digest": {${digest:-}}}, $3}
END
}
record running skipped '"error": null'

[ "$backend" = cuda ] && behave=unavailable
[ "$batch" -gt "$buffer" ] && behave=unavailable
[ -e "$JOURNAL.compilers" ] && while read -r compiler; do
    kill -0 "$compiler" 2>/dev/null && behave=crash
done <"$JOURNAL.compilers"
[ "$batch" -gt "$memory" ] && behave=killed
[ "$(wc -l <"$JOURNAL")" -eq "${HANG_AT:-0}" ] && behave=hang
case $behave in
crash) echo "something broke" >&2 && kill -ABRT $$ ;;
killed) kill -KILL $$ ;;
damaged) echo '{"schema": 1, "work' >"$out/record.json" && exit 0 ;;
hang) echo $$ >"$JOURNAL.hanging" && exec sleep 60 ;;
deaf) trap '' TERM && exec sleep 60 ;;
wrong)
    record failed failed '"error": {"kind": "wrong_result", "message": "the logits differ"}'
    exit 1
    ;;
unavailable)
    record unavailable skipped '"error": {"kind": "unavailable", "message": "install a driver"}'
    exit 3
    ;;
esac

case $implementation in
stock) speed=50 ;;
tuned) speed=200 ;;
*) speed=100 ;;
esac
speed=$((speed * $(cat "$(dirname "$0")/pace" 2>/dev/null || echo 10)))
# A build's NAME.sh may change these, and the speed, for the run's `round`.
peak=null p99=10 cold=100 round=${out##*/}
[ -e "$0.sh" ] && . "$0.sh"
record ok passed "\"memory\": {\"peak_host_bytes\": $peak}, \"measurements\": [{\"name\": \"train\",
 \"unit\": \"samples\", \"throughput\": $speed, \"cold_start_ms\": $cold, \"latency_ms\": {\"p99\": $p99}}]"
