#!/usr/bin/env bash
# Runs RabbitMQ on loopback from its conda-forge package, for tests and trials.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

usage() {
	cat <<'END'
Usage: scripts/rabbitmq.sh COMMAND [--port BASE]

  start       start an empty broker, and print what "env" prints
  stop        stop the broker and delete its data
  env         print the variables by which the tests find the broker
  restart     shut it down cleanly and start it again, keeping its data
  crash       end it with SIGKILL and start it again, keeping its data
  ctl ARG...  run rabbitmqctl on it; --port must come before ctl

  --port BASE   which broker; it uses the 10 ports from BASE (default 17670)

It listens on 127.0.0.1, for the user "guest" with the password "guest", at:
  BASE     plain text
  BASE+1   TLS, which demands a client certificate
  BASE+4   MQTT, by its plug-in, where a client may also give no login

It refuses a message over 1 MiB, and checks consumer timeouts every half second.

Needs micromamba and OpenSSL. Downloads, data and logs go to $MULLIGAN_CACHE
(default ~/.cache/mulligan).

Example:
  eval "$(scripts/rabbitmq.sh start)"
  go test ./integration_test/amqp
  scripts/rabbitmq.sh stop
END
}

readonly version=4.2
# Offsets from the base port.
readonly PLAIN=0 TLS=1 EPMD=2 DIST=3 MQTT=4 CTL=5

listening() { answers "$((base + $1))"; }

# running checks the command line too, because process ids are reused.
running() {
	[[ -s $node/$1.pid && $(ps -ww -o args= -p "$(cat "$node/$1.pid")") == *"$prefix/"* ]]
}

install() {
	[[ -f $prefix/installed ]] && return
	command -v micromamba >/dev/null || die "micromamba is needed to download RabbitMQ"
	echo "Downloading RabbitMQ $version" >&2
	rm -rf "$prefix"
	micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "rabbitmq-server=$version" >&2 ||
		die "could not download RabbitMQ $version"
	# Made last, so that an interrupted download is never taken for a whole one.
	touch "$prefix/installed"
}

configure() {
	echo '[rabbitmq_auth_mechanism_ssl, rabbitmq_mqtt].' >"$node/plugins"
	echo '[{rabbit, [{channel_tick_interval, 500}]}].' >"$node/advanced.config"
	cat >"$node/rabbitmq.conf" <<END
listeners.tcp.default = 127.0.0.1:$((base + PLAIN))
listeners.ssl.default = 127.0.0.1:$((base + TLS))
ssl_options.cacertfile = $node/certs/ca.pem
ssl_options.certfile = $node/certs/server.pem
ssl_options.keyfile = $node/certs/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
ssl_cert_login_from = common_name
auth_mechanisms.1 = PLAIN
auth_mechanisms.2 = EXTERNAL
max_message_size = 1048576
mqtt.listeners.tcp.default = 127.0.0.1:$((base + MQTT))
mqtt.max_packet_size_authenticated = 1048576
log.console = true
log.file = false
END
}

# erlang runs a command in the node's environment, in place of the calling shell.
erlang() {
	local loopback='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}'
	PATH=$prefix/bin:$PATH HOME=$node LC_ALL=C.UTF-8 \
		ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$((base + EPMD)) ERL_CRASH_DUMP_SECONDS=0 \
		RABBITMQ_NODENAME=test@localhost RABBITMQ_DIST_PORT=$((base + DIST)) \
		RABBITMQ_CTL_DIST_PORT_MIN=$((base + CTL)) RABBITMQ_CTL_DIST_PORT_MAX=$((base + 9)) \
		RABBITMQ_MNESIA_BASE=$node/data RABBITMQ_LOG_BASE=$node RABBITMQ_PID_FILE=$node/server.pid \
		RABBITMQ_CONFIG_FILE=$node/rabbitmq.conf RABBITMQ_ADVANCED_CONFIG_FILE=$node/advanced.config \
		RABBITMQ_ENABLED_PLUGINS_FILE=$node/plugins RABBITMQ_CTL_ERL_ARGS=$loopback \
		RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=$loopback exec "$@"
}

# With a port mapper of its own, the node starts none that would outlive it.
launch() {
	local deadline=$((SECONDS + 120)) starter
	if ! running epmd; then
		erlang nohup "$prefix/bin/epmd" </dev/null >>"$node/log" 2>&1 &
		echo $! >"$node/epmd.pid"
	fi
	erlang nohup rabbitmq-server </dev/null >>"$node/log" 2>&1 &
	starter=$!
	until listening $PLAIN && listening $TLS && listening $MQTT; do
		sleep 0.2
		if ! kill -0 $starter 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 30 "$node/log" >&2
			die "the broker did not come up"
		fi
	done
}

end() {
	local process=$1 signal=$2 port=$3 deadline=$((SECONDS + 60))
	running "$process" || return 0
	kill "-$signal" "$(cat "$node/$process.pid")"
	# A dying process holds its ports a moment longer than its command line.
	while running "$process" 2>/dev/null || listening "$port"; do
		((SECONDS < deadline)) || die "the $process still runs 60 s after SIG$signal"
		sleep 0.1
	done
}

start() {
	local offset
	command -v openssl >/dev/null || die "OpenSSL (openssl) is needed"
	for offset in $PLAIN $TLS $DIST $MQTT; do
		if listening "$offset"; then
			die "127.0.0.1:$((base + offset)) is in use; stop that broker, or choose another --port"
		fi
	done
	mkdir -p "$cache"
	install
	stop
	mkdir "$node"
	trap stop EXIT
	make_certificates "$node" guest
	configure
	echo "Starting RabbitMQ $version in $node" >&2
	launch
	trap - EXIT
	print_env
}

# The data is deleted, so there is nothing to gain from a clean shutdown.
stop() {
	end server KILL $DIST
	end epmd KILL $EPMD
	rm -rf "$node"
}

print_env() {
	printf 'export MULLIGAN_AMQP_%s=%q\n' \
		URL "amqp://127.0.0.1:$((base + PLAIN))" \
		TLS_URL "amqps://127.0.0.1:$((base + TLS))" \
		MQTT_URL "mqtt://127.0.0.1:$((base + MQTT))" \
		CERTS "$node/certs" \
		PORT "$base"
}

command='' base=17670
while (($#)) && [[ $command != ctl ]]; do
	case $1 in
	-h | --help | help)
		usage
		exit
		;;
	--port)
		(($# > 1)) || die "$1 needs a value"
		base=$2
		shift
		;;
	start | stop | env | restart | crash | ctl) command=$1 ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
if [[ -z $command ]]; then
	usage >&2
	exit 2
fi
check_port "$base" 65525

prefix=$cache/rabbitmq-$version
node=$cache/rabbitmq-node-$base

if [[ $command != start && $command != stop ]]; then
	[[ -d $node ]] || die "no broker was started at port $base"
fi

case $command in
start) start ;;
stop) stop ;;
env) print_env ;;
restart) end server TERM $DIST && launch ;;
crash) end server KILL $DIST && launch ;;
ctl) erlang rabbitmqctl "$@" ;;
esac
