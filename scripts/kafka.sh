#!/usr/bin/env bash
# Runs Apache Kafka on loopback from its Maven artifacts, for tests and trials.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

usage() {
	cat <<'END'
Usage: scripts/kafka.sh COMMAND [--port BASE] [--nodes 1|3] [--version VERSION]

  start          start an empty cluster, and print what "env" prints
  stop           stop the cluster and delete its data
  env            print the variables by which the tests find the cluster
  stop-node N    shut node N down cleanly, keeping its data
  kill-node N    end node N with SIGKILL, keeping its data
  start-node N   start node N again, unless it is running

  --port BASE    which cluster; it uses the 50 ports from BASE (default 19090)
  --nodes N      for start: 1 (default) or 3
  --version V    for start: the Kafka version, 3.9 or later (default 4.4.0)

Node N listens on 127.0.0.1 at:
  BASE+N      plain text
  BASE+20+N   SASL PLAIN, SCRAM-SHA-256 and SCRAM-SHA-512, as "app" with the
              password "test-only", and OAUTHBEARER with any unsigned token;
              sessions expire after 3 s
  BASE+30+N   TLS
  BASE+40+N   mutual TLS

Needs a JDK (17 or later), Maven and OpenSSL. Downloads, data and logs go to
$MULLIGAN_CACHE (default ~/.cache/mulligan).

Example:
  eval "$(scripts/kafka.sh start)"
  go test ./integration_test
  scripts/kafka.sh stop
END
}

# Offsets from the base port.
readonly PLAIN=0 CONTROLLER=10 SASL=20 TLS=30 MTLS=40

address() { echo "127.0.0.1:$((base + $1 + $2))"; }

listening() { answers "$((base + $1 + $2))"; }

node_ids() { seq "$(cat "$cluster/nodes")"; }

addresses() {
	local n
	for n in $(node_ids); do address "$1" "$n"; done | paste -sd, -
}

# running checks the command line too, because process ids are reused.
running() {
	local dir=$cluster/node$1
	[[ -f $dir/pid && $(ps -ww -o args= -p "$(cat "$dir/pid")") == *"$dir/server.properties"* ]]
}

make_keystore() (
	mkdir "$cluster/certs"
	cd "$cluster/certs"
	local name
	for name in ca server client; do
		openssl genpkey -algorithm RSA -pkeyopt rsa_keygen_bits:2048 -out $name.key
		openssl req -new -key $name.key -subj "/CN=mulligan-test-$name" -out $name.csr
	done
	openssl x509 -req -sha256 -days 30 -in ca.csr -signkey ca.key -out ca.pem \
		-extfile <(echo "basicConstraints=critical,CA:TRUE")
	for name in server client; do
		openssl x509 -req -sha256 -days 30 -in $name.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out $name.pem \
			-extfile <(echo "subjectAltName=IP:127.0.0.1,DNS:localhost")
	done
	cat server.key server.pem >keystore.pem
) 2>"$cluster/openssl.log"

properties() {
	local n=$1 listeners voters quorum=$((nodes / 2 + 1)) i
	listeners="PLAINTEXT://$(address $PLAIN "$n"),SASL://$(address $SASL "$n")"
	listeners+=",TLS://$(address $TLS "$n"),MTLS://$(address $MTLS "$n")"
	voters=$(for i in $(node_ids); do echo "$i@$(address $CONTROLLER "$i")"; done | paste -sd, -)
	cat <<END
process.roles=broker,controller
node.id=$n
log.dirs=$cluster/node$n/data
controller.quorum.voters=$voters
controller.listener.names=CONTROLLER
listeners=$listeners,CONTROLLER://$(address $CONTROLLER "$n")
advertised.listeners=$listeners
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL:SASL_PLAINTEXT,TLS:SSL,MTLS:SSL

auto.create.topics.enable=false
default.replication.factor=$nodes
min.insync.replicas=$quorum
offsets.topic.num.partitions=3
offsets.topic.replication.factor=$nodes
transaction.state.log.num.partitions=3
transaction.state.log.replication.factor=$nodes
transaction.state.log.min.isr=$quorum

# Short intervals, so that tests need not wait minutes for the broker to act.
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
log.initial.task.delay.ms=1000
log.retention.check.interval.ms=1000
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=8388608
log.segment.delete.delay.ms=1000
replica.fetch.wait.max.ms=200
replica.fetch.backoff.ms=100
broker.heartbeat.interval.ms=1000
broker.session.timeout.ms=6000

sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
connections.max.reauth.ms=3000
listener.name.sasl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_app="test-only";
listener.name.sasl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="app";

ssl.keystore.type=PEM
ssl.keystore.location=$cluster/certs/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$cluster/certs/ca.pem
listener.name.mtls.ssl.client.auth=required
END
}

format_node() {
	local dir=$cluster/node$1
	mkdir "$dir"
	properties "$1" >"$dir/server.properties"
	java -XX:TieredStopAtLevel=1 -cp "$cluster/libs/*" kafka.tools.StorageTool format \
		-t bXVsbGlnYW4tY2x1c3Rlcg -c "$dir/server.properties" \
		--add-scram 'SCRAM-SHA-256=[name=app,password=test-only]' \
		--add-scram 'SCRAM-SHA-512=[name=app,password=test-only]' >"$dir/log" 2>&1 ||
		fail_node "$1" "could not be formatted"
}

launch_node() {
	local dir=$cluster/node$1
	# shellcheck disable=SC2086 # the options are separate words
	nohup java -Xmx1g ${KAFKA_OPTS:-} -Dorg.slf4j.simpleLogger.showDateTime=true -cp "$cluster/libs/*" \
		kafka.Kafka "$dir/server.properties" </dev/null >>"$dir/log" 2>&1 &
	echo $! >"$dir/pid"
}

# A node opens its client ports only once the controller has admitted it.
await_node() {
	local deadline=$((SECONDS + 120))
	until listening $PLAIN "$1"; do
		sleep 0.2
		running "$1" || fail_node "$1" "exited"
		((SECONDS < deadline)) || fail_node "$1" "is not up after 120 s"
	done
}

fail_node() {
	tail -n 30 "$cluster/node$1/log" >&2
	die "node $1 $2"
}

end_node() {
	local n=$1 signal=$2 deadline=$((SECONDS + 60))
	running "$n" || return 0
	kill "-$signal" "$(cat "$cluster/node$n/pid")"
	# A dying process holds its ports a moment longer than its command line.
	while running "$n" || listening $PLAIN "$n"; do
		((SECONDS < deadline)) || die "node $n still runs 60 s after SIG$signal"
		sleep 0.1
	done
}

start() {
	local n offset
	command -v java >/dev/null || die "a JDK (java) is needed"
	command -v openssl >/dev/null || die "OpenSSL (openssl) is needed"
	for n in $(seq "$nodes"); do
		for offset in $PLAIN $CONTROLLER $SASL $TLS $MTLS; do
			if listening "$offset" "$n"; then
				die "$(address "$offset" "$n") is in use; stop that cluster, or choose another --port"
			fi
		done
	done
	mkdir -p "$cache"
	download_jars kafka "$version"
	stop
	mkdir "$cluster"
	trap stop EXIT
	ln -s "$libs" "$cluster/libs"
	echo "$nodes" >"$cluster/nodes"
	make_keystore
	echo "Starting Kafka $version, $nodes node(s), in $cluster" >&2
	for n in $(node_ids); do format_node "$n"; done
	for n in $(node_ids); do launch_node "$n"; done
	for n in $(node_ids); do await_node "$n"; done
	trap - EXIT
	print_env
}

# The data is deleted, so there is nothing to gain from a clean shutdown.
stop() {
	local n
	if [[ -f $cluster/nodes ]]; then
		for n in $(node_ids); do end_node "$n" KILL; done
	fi
	rm -rf "$cluster"
}

print_env() {
	printf 'export MULLIGAN_KAFKA_%s=%q\n' \
		BROKERS "$(addresses $PLAIN)" \
		SASL_BROKERS "$(addresses $SASL)" \
		TLS_BROKERS "$(addresses $TLS)" \
		MTLS_BROKERS "$(addresses $MTLS)" \
		CERTS "$cluster/certs" \
		PORT "$base"
}

command='' node='' base=19090 nodes=1 version=4.4.0
while (($#)); do
	case $1 in
	-h | --help | help)
		usage
		exit
		;;
	--port | --nodes | --version)
		(($# > 1)) || die "$1 needs a value"
		case $1 in
		--port) base=$2 ;;
		--nodes) nodes=$2 ;;
		--version) version=$2 ;;
		esac
		shift
		;;
	start | stop | env | start-node | stop-node | kill-node) command=$1 ;;
	[1-3]) node=$1 ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
if [[ -z $command ]]; then
	usage >&2
	exit 2
fi
check_port "$base" 65485
[[ $nodes == [13] ]] || die "--nodes must be 1 or 3"
[[ $version =~ ^[0-9]+\.[0-9]+\.[0-9]+$ ]] || die "--version must look like 4.4.0"
[[ -z $node || $command == *-node ]] || die "$command takes no node number"

libs=$cache/kafka-$version
cluster=$cache/cluster-$base

if [[ $command != start && $command != stop ]]; then
	[[ -f $cluster/nodes ]] || die "no cluster was started at port $base"
fi
if [[ $command == *-node ]]; then
	[[ -n $node && -d $cluster/node$node ]] || die "$command needs a node, from 1 to $(cat "$cluster/nodes")"
fi

case $command in
start) start ;;
stop) stop ;;
env) print_env ;;
stop-node) end_node "$node" TERM ;;
kill-node) end_node "$node" KILL ;;
start-node)
	running "$node" || launch_node "$node"
	await_node "$node"
	;;
esac
