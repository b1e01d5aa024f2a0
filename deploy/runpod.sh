#!/usr/bin/env bash
# Sparring on a RunPod pod. The environment, caches and runs are on the volume, as a stopped pod loses all else.
set -euo pipefail

deploy=$(dirname "$(realpath "$0")")
volume=${VOLUME:-/workspace}
venv=$volume/sparring-venv
export XDG_CACHE_HOME=$volume/.cache HF_HOME=$volume/.cache/huggingface
export TRITON_CACHE_DIR=$volume/.cache/triton HF_HUB_DISABLE_TELEMETRY=1

fail() {
    echo "$1" >&2
    exit 2
}

usage="usage: $0 COMMAND
  setup                          install this checkout on the volume
  run NAME GAME [SETTING ...]    start or continue $volume/runs/NAME
  start NAME GAME [SETTING ...]  the same in the background, with a log
  stop NAME                      save the step, and wait for the run to end
  sparring [ARGUMENT ...]        any other command, such as fetch or eval"

# The process holds a lock on the file with its id, so a stale id is never signalled.
open_pid_file() {
    [[ $1 =~ ^[[:alnum:]][[:alnum:]._-]*$ ]] || fail "NAME takes letters, digits, dots, dashes and underscores: $1"
    pid_file=${TMPDIR:-/tmp}/sparring-$1.pid
    exec 9>>"$pid_file"
}

command=${1:-}
[[ -d $volume ]] || fail "$volume does not exist; attach a volume there, or set VOLUME"
[[ $command == setup || -z $command || -x $venv/bin/sparring ]] || fail "$venv is not ready; run: $0 setup"

case $command in
    setup)
        python=${PYTHON:-python3}
        "$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))' || fail "set PYTHON to Python 3.14 or later"
        "$python" -m venv "$venv"
        "$venv/bin/pip" install --no-cache-dir "${TORCH:-torch}" "$(dirname "$deploy")${EXTRAS:+[$EXTRAS]}"
        "$venv/bin/python" -c 'import torch; print("GPUs:", torch.cuda.is_available() and torch.cuda.device_count())'
        "$venv/bin/sparring" doctor
        ;;
    run | start)
        (($# >= 3)) || fail "$usage"
        open_pid_file "$2"
        flock --nonblock 9 || fail "$2 is running already"
        run=$volume/runs/$2
        mkdir -p "$volume/runs"
        launch=("$venv/bin/python" "$deploy/launch.py" "$run" "${@:3}")
        if [[ $command == run ]]; then
            echo $$ >"$pid_file"
            exec "${launch[@]}"
        fi
        setsid "${launch[@]}" </dev/null >>"$run.log" 2>&1 &
        echo $! >"$pid_file"
        echo "Started. Follow it with: tail -f $run.log"
        ;;
    stop)
        (($# == 2)) || fail "$usage"
        open_pid_file "$2"
        if flock --nonblock 9; then
            fail "$2 is not running"
        fi
        kill -INT "$(<"$pid_file")"
        echo "Waiting for $2 to save its step."
        flock 9
        ;;
    sparring) exec "$venv/bin/sparring" "${@:2}" ;;
    *) fail "$usage" ;;
esac
