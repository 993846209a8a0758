#!/usr/bin/env bash
source "$(dirname "$0")/common.sh"

exec make test CLIENTS=1
