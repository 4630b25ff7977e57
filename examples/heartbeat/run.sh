#!/bin/sh
# Starts the service on a throw-away Valkey, and prints requests to try.
# It needs go and valkey-server. Ctrl-C stops both.
set -eu
cd "$(dirname "$0")"
: "${LISTEN:=127.0.0.1:8080}"
: "${HEARTBEAT_SECRET:=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')}"
export HEARTBEAT_SECRET
command -v valkey-server >/dev/null || { echo "run.sh: valkey-server is not on PATH" >&2; exit 1; }

dir=$(mktemp -d)
started=
trap 'kill $started 2>/dev/null || true; wait; rm -rf "$dir"' EXIT
trap 'exit 0' INT TERM

go build -o "$dir/heartbeat" .
valkey-server --port 0 --unixsocket "$dir/valkey" --dir "$dir" --save '' >"$dir/log" &
started=$!
until [ -S "$dir/valkey" ]; do
	kill -0 "$started" 2>/dev/null || { cat "$dir/log" >&2; exit 1; }
	sleep 0.1
done

cat <<TRY
curl -i -H 'Authorization: Bearer $("$dir/heartbeat" -token sensor-1)' -d '{"device_id": "sensor-1"}' http://$LISTEN/heartbeat
curl -H 'Authorization: Bearer $("$dir/heartbeat" -token @reader)' http://$LISTEN/devices
TRY
"$dir/heartbeat" -listen "$LISTEN" -valkey "unix://$dir/valkey" &
started="$! $started"
wait $!
