#!/usr/bin/env bash
# Serves a checkpoint, asks it for one sentence, and stops it.
#   examples/demo.sh MODEL [OUT.wav] [PORT]
set -euo pipefail
model=$1 out=${2:-hello.wav} port=${3:-8000}
url=http://127.0.0.1:$port

if curl -s -o /dev/null "$url"; then
  echo "Port $port is in use. Choose another: make demo PORT=8001" >&2
  exit 1
fi
unset VLLM_API_KEY
# As it stops, vLLM would otherwise print a harmless warning after our last line.
export PYTHONWARNINGS=ignore:resource_tracker
VLLM_PLUGINS=voxtalker vllm serve "$model" --host 127.0.0.1 --port "$port" &
server=$!
trap 'kill $server 2>/dev/null; wait $server || true; echo "${result:-The demo failed.}"' EXIT

until curl -sf -o /dev/null "$url/health"; do
  kill -0 $server
  sleep 1
done
curl -sS --fail "$url/v1/audio/speech" -H 'content-type: application/json' \
  -d '{"input": "Hello world. One, two, three.", "response_format": "wav"}' -o "$out"
result="Wrote $out, which says: Hello world. One, two, three."
