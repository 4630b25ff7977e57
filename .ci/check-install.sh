#!/usr/bin/env bash
# Installs the command both ways, from `make dist` and by `go install` from a git
# URL, and uses each in an empty folder outside the checkout. The second way sees
# only what is committed.
set -euo pipefail

module=github.com/sluice/sluice
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT

# use tries the command at $1 as a new user would.
use() {
	local sluice=$1 address
	cd "$(mktemp -d "$scratch/use-XXXX")"
	"$sluice" --version
	"$sluice" demo >demo.jsonl
	"$sluice" init
	"$sluice" check

	# A second sluice stands in for the API: its /healthz answers 200.
	"$sluice" serve --data api-data --listen 127.0.0.1:0 >serve.log 2>&1 &
	server=$!
	for _ in $(seq 300); do
		address=$(grep -oE '127\.0\.0\.1:[0-9]+' serve.log | head -n 1) && break
		sleep 0.1
	done
	sed -i -E "s#(url:) *[^ ]+#\\1 http://$address#" sluice.yaml
	echo '{"path": "/healthz"}' | "$sluice" run - | grep '"state":"succeeded"'
	kill "$server"
	wait "$server"
	server=

	"$sluice" init --sam
	for function in Producer Consumer Pump; do
		make --silent "build-${function}Function" ARTIFACTS_DIR="built/$function"
		test -x "built/$function/bootstrap"
		cmp sluice.yaml "built/$function/sluice.yaml"
	done
	python3 -c 'from cfnlint.runner import main; main()' template.yaml
	echo 'apis: {}' >sluice.yaml
	if make --silent build-ConsumerFunction ARTIFACTS_DIR=built/bad 2>/dev/null; then
		echo "a bad sluice.yaml did not fail the build" >&2
		exit 1
	fi
}

make -C "$checkout" dist
(cd "$checkout/dist" && sha256sum --check --quiet SHA256SUMS)
cp "$checkout/dist/sluice-$(go env GOOS)-$(go env GOARCH)" "$scratch/sluice"
use "$scratch/sluice"

# git fetches the module's URL from a copy of the checkout.
git clone --quiet --bare "$checkout" "$scratch/origin.git"
cd "$scratch"
GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$scratch/origin.git.insteadOf" GIT_CONFIG_VALUE_0="https://$module" \
	GOPRIVATE=${module%/*} GOBIN="$scratch/bin" CGO_ENABLED=0 \
	go install -trimpath "$module/cmd/sluice@$(git -C "$checkout" rev-parse HEAD)"
use "$scratch/bin/sluice"
echo "both ways of installing work"
