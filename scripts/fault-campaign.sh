#!/usr/bin/env bash
# Runs the full fault campaign on a Kafka cluster of its own.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

usage() {
	cat <<'END'
Usage: scripts/fault-campaign.sh [--port BASE] [--version VERSION] [TEST FLAGS]

Starts three Kafka brokers, sends 1,000,000 messages through three consumers
under 10 minutes of faults, checks the outcome, and stops the brokers.

  --port BASE    the cluster uses the 50 ports from BASE (default 17090)
  --version V    the Kafka version (default: that of scripts/kafka.sh)

Other flags go to "go test", such as -campaign.seed 7. They are listed in
docs/fault-campaign.md.
END
}

port=17090 version=() flags=()
while (($#)); do
	case $1 in
	-h | --help)
		usage
		exit
		;;
	--port) port=${2:?--port needs a value} && shift ;;
	--version) version=(--version "${2:?--version needs a value}") && shift ;;
	*) flags+=("$1") ;;
	esac
	shift
done

# Brokers that are restarted this often never earn back the optimising compiler's work,
# and three on one machine need no threads for collecting garbage.
export KAFKA_OPTS=${KAFKA_OPTS:--XX:TieredStopAtLevel=1 -XX:+UseSerialGC}
variables=$(scripts/kafka.sh start --nodes 3 --port "$port" ${version[@]+"${version[@]}"})
trap 'scripts/kafka.sh stop --port "$port"' EXIT
eval "$variables"

# The test bounds each of its waits, and a timeout would leave its processes behind.
MULLIGAN_TEST_ALL=1 go test ./integration_test -count=1 -timeout 0 -v -run '^TestTheFaultCampaign' \
	-campaign.length 10m -campaign.messages 1000000 -campaign.session 6s -campaign.heartbeat 1s \
	${flags[@]+"${flags[@]}"}
