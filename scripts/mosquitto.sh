#!/usr/bin/env bash
# Runs Eclipse Mosquitto on loopback, for tests and trials.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

usage() {
	cat <<'END'
Usage: scripts/mosquitto.sh COMMAND [--port BASE] [--set 'OPTION VALUE']... [--acl RULE]...

  start     start an empty broker, and print what "env" prints
  stop      stop the broker and delete its data
  env       print the variables by which the tests find the broker
  restart   shut the broker down cleanly, and start it with its data
  crash     end the broker with SIGKILL, and start it with what it had saved

  --port BASE   which broker; it uses the 3 ports from BASE (default 18830),
                and the tests start more brokers in the 40 ports from BASE
  --set LINE    for start: a line for mosquitto.conf
  --acl RULE    for start: a line for the access rules, in place of those below

It listens on 127.0.0.1 at:
  BASE     plain text
  BASE+1   TLS
  BASE+2   mutual TLS

Anyone may connect with no login, or as "app" with the password "test-only", who
may not use the topics under forbidden/.

It queues 1,000,000 messages for a session, where Mosquitto's default is 1,000,
and takes packets of up to 1,000,000 bytes.

Needs OpenSSL, and either mosquitto on the PATH or micromamba to install it.
Downloads, data and logs go to $MULLIGAN_CACHE (default ~/.cache/mulligan).

Example:
  eval "$(scripts/mosquitto.sh start)"
  go test ./integration_test/mqtt
  scripts/mosquitto.sh stop
END
}

# Offsets from the base port.
readonly PLAIN=0 TLS=1 MTLS=2

listening() { answers "$((base + $1))"; }

# running checks the command line too, because process ids are reused.
running() { [[ -f $dir/pid && $(ps -ww -o args= -p "$(cat "$dir/pid")") == *"$dir/mosquitto.conf"* ]]; }

download() {
	command -v mosquitto >/dev/null && return
	command -v micromamba >/dev/null || die "install Mosquitto 2, or micromamba to have it downloaded"
	echo "Downloading Mosquitto" >&2
	if ! micromamba create -y -q -p "$installed" --override-channels -c conda-forge 'mosquitto=2.0' >&2; then
		rm -rf "$installed"
		die "could not download Mosquitto"
	fi
}

# No per_listener_settings: with it, Mosquitto keeps nothing for a client that is away.
configuration() {
	local offset
	cat <<END
user $(id -un)
persistence true
persistence_location $dir/
max_queued_messages 1000000
max_packet_size 1000000
allow_anonymous true
password_file $dir/passwords
acl_file $dir/acl
$settings
listener $((base + PLAIN)) 127.0.0.1
END
	for offset in $TLS $MTLS; do
		cat <<END

listener $((base + offset)) 127.0.0.1
cafile $dir/certs/ca.pem
certfile $dir/certs/server.pem
keyfile $dir/certs/server.key
END
	done
	echo "require_certificate true"
}

launch() {
	local deadline=$((SECONDS + 30))
	nohup mosquitto -c "$dir/mosquitto.conf" </dev/null >>"$dir/log" 2>&1 &
	echo $! >"$dir/pid"
	until listening $MTLS; do
		sleep 0.05
		if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 30 "$dir/log" >&2
			die "the broker did not start"
		fi
	done
}

end() {
	local deadline=$((SECONDS + 60))
	running || return 0
	kill "-$1" "$(cat "$dir/pid")"
	while running || listening $PLAIN; do
		((SECONDS < deadline)) || die "the broker still runs 60 s after SIG$1"
		sleep 0.05
	done
}

start() {
	local offset
	command -v openssl >/dev/null || die "OpenSSL (openssl) is needed"
	for offset in $PLAIN $TLS $MTLS; do
		if listening "$offset"; then
			die "127.0.0.1:$((base + offset)) is in use; stop that broker, or choose another --port"
		fi
	done
	mkdir -p "$cache"
	download
	stop
	umask 077
	mkdir "$dir"
	trap stop EXIT
	make_certificates "$dir"
	mosquitto_passwd -c -b "$dir/passwords" app test-only >&2
	# A pattern, because after a restart other rules deny an anonymous client that is away.
	printf '%s' "${rules:-$'pattern readwrite #\nuser app\ntopic deny forbidden/#\n'}" >"$dir/acl"
	configuration >"$dir/mosquitto.conf"
	echo "Starting Mosquitto in $dir" >&2
	launch
	trap - EXIT
	print_env
}

stop() {
	end KILL
	rm -rf "$dir"
}

print_env() {
	printf 'export MULLIGAN_MQTT_%s=%q\n' \
		URL "mqtt://127.0.0.1:$((base + PLAIN))" \
		TLS_URL "mqtts://127.0.0.1:$((base + TLS))" \
		MTLS_URL "mqtts://127.0.0.1:$((base + MTLS))" \
		CERTS "$dir/certs" \
		PORT "$base"
}

command='' base=18830 settings='' rules=''
while (($#)); do
	case $1 in
	-h | --help | help)
		usage
		exit
		;;
	--port | --set | --acl)
		(($# > 1)) || die "$1 needs a value"
		case $1 in
		--port) base=$2 ;;
		--set) settings+=$2$'\n' ;;
		--acl) rules+=$2$'\n' ;;
		esac
		shift
		;;
	start | stop | env | restart | crash) command=$1 ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
if [[ -z $command ]]; then
	usage >&2
	exit 2
fi
check_port "$base" 65495
[[ -z $settings$rules || $command == start ]] || die "only start takes --set and --acl"

installed=$cache/mosquitto
dir=$cache/mosquitto-$base
PATH=$PATH:/usr/sbin:$installed/sbin:$installed/bin

if [[ $command != start && $command != stop ]]; then
	[[ -f $dir/mosquitto.conf ]] || die "no broker was started at port $base"
fi

case $command in
start) start ;;
stop) stop ;;
env) print_env ;;
restart)
	end TERM
	launch
	;;
crash)
	end KILL
	launch
	;;
esac
