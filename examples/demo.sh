#!/usr/bin/env bash
# Serves a checkpoint, asks it for one sentence, and stops it. vLLM's output goes to a log.
#   examples/demo.sh MODEL [OUT.wav] [PORT]
set -euo pipefail
model=$1 out=${2:-hello.wav} port=${3:-8000}
url=http://127.0.0.1:$port log=logs/demo.log

if curl -s -o /dev/null "$url"; then
  echo "Port $port is in use. Choose another: make demo PORT=8001" >&2
  exit 1
fi
unset VLLM_API_KEY
mkdir -p logs
echo "Starting a server for $model, which takes a minute or more. Its log is $log."
voxtalker serve "$model" --host 127.0.0.1 --port "$port" >"$log" 2>&1 &
server=$!

finish() {
  kill $server 2>/dev/null || true
  wait $server || true
  echo "${result:-The demo failed. $log ends:}"
  [ -n "${result:-}" ] || tail -n 15 "$log"
}
trap finish EXIT

until curl -sf -o /dev/null "$url/health"; do
  kill -0 $server 2>/dev/null
  sleep 1
done
grep -m 1 -o 'Running on the CPU.*' "$log" || true
curl -sS --fail "$url/v1/audio/speech" -H 'content-type: application/json' \
  -d '{"input": "Hello world. One, two, three.", "response_format": "wav"}' -o "$out"
result="Wrote $out, which says: Hello world. One, two, three."
