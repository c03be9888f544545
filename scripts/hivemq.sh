#!/usr/bin/env bash
# Runs HiveMQ Community Edition on loopback from its Maven artifacts, for tests and trials.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

usage() {
	cat <<'END'
Usage: scripts/hivemq.sh COMMAND [--port PORT]

  start     start an empty broker, and print what "env" prints
  stop      stop the broker and delete its data
  env       print the variables by which the tests find the broker
  restart   shut the broker down cleanly, and start it with its data

  --port PORT   which broker; it listens on 127.0.0.1 at PORT (default 18930)

Anyone may connect with no login. It sends no usage statistics.

It has HiveMQ's default limits for a session: 50 messages in flight, and 1,000
queued behind them. It takes packets of up to 1,000,000 bytes.

Needs a JDK (17 or later) and Maven. Downloads, data and logs go to
$MULLIGAN_CACHE (default ~/.cache/mulligan).

Example:
  eval "$(scripts/hivemq.sh start)"
  go test ./integration_test/mqtt
  scripts/hivemq.sh stop
END
}

readonly version=2025.5

# running checks the command line too, because process ids are reused.
running() { [[ -f $dir/pid && $(ps -ww -o args= -p "$(cat "$dir/pid")") == *"HiveMQ.java $dir" ]]; }

configuration() {
	cat <<END
<?xml version="1.0"?>
<hivemq>
  <listeners>
    <tcp-listener>
      <port>$port</port>
      <bind-address>127.0.0.1</bind-address>
    </tcp-listener>
  </listeners>
  <mqtt>
    <packets>
      <max-packet-size>1000000</max-packet-size>
    </packets>
  </mqtt>
  <anonymous-usage-statistics>
    <enabled>false</enabled>
  </anonymous-usage-statistics>
</hivemq>
END
}

# Its temporary files go with its data, since a process that is killed leaves them.
launch() {
	local deadline=$((SECONDS + 120))
	nohup java -Xmx384m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 \
		--add-opens=java.base/{java.lang,java.nio,sun.nio.ch}=ALL-UNNAMED \
		--add-opens=jdk.management/com.sun.management.internal=ALL-UNNAMED \
		-Djava.io.tmpdir="$dir/tmp" -Dhivemq.home="$dir" -cp "$cache/hivemq-$version/*" \
		"$here/HiveMQ.java" "$dir" </dev/null >>"$dir/output" 2>&1 &
	echo $! >"$dir/pid"
	until answers "$port"; do
		sleep 0.2
		if ! kill -0 $! 2>/dev/null || ((SECONDS > deadline)); then
			tail -n 30 "$dir/output" >&2
			die "the broker did not start"
		fi
	done
}

end() {
	local deadline=$((SECONDS + 60))
	running || return 0
	kill "-$1" "$(cat "$dir/pid")"
	# A dying process holds its port a moment longer than its command line.
	while running || answers "$port"; do
		((SECONDS < deadline)) || die "the broker still runs 60 s after SIG$1"
		sleep 0.1
	done
}

start() {
	command -v java >/dev/null || die "a JDK (java) is needed"
	if answers "$port"; then
		die "127.0.0.1:$port is in use; stop that broker, or choose another --port"
	fi
	mkdir -p "$cache"
	download_jars hivemq "$version"
	stop
	mkdir -p "$dir"/{data,extensions,tmp}
	trap stop EXIT
	configuration >"$dir/config.xml"
	echo "Starting HiveMQ $version in $dir" >&2
	launch
	trap - EXIT
	print_env
}

# The data is deleted, so there is nothing to gain from a clean shutdown.
stop() {
	end KILL
	rm -rf "$dir"
}

print_env() {
	printf 'export MULLIGAN_HIVEMQ_%s=%q\n' \
		URL "mqtt://127.0.0.1:$port" \
		PORT "$port"
}

command='' port=18930
while (($#)); do
	case $1 in
	-h | --help | help)
		usage
		exit
		;;
	--port)
		(($# > 1)) || die "$1 needs a value"
		port=$2
		shift
		;;
	start | stop | env | restart) command=$1 ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
if [[ -z $command ]]; then
	usage >&2
	exit 2
fi
check_port "$port" 65535

dir=$cache/hivemq-node-$port

if [[ $command != start && $command != stop ]]; then
	[[ -f $dir/config.xml ]] || die "no broker was started at port $port"
fi

case $command in
start) start ;;
stop) stop ;;
env) print_env ;;
restart)
	end TERM
	launch
	;;
esac
