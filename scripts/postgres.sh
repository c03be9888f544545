#!/usr/bin/env bash
# Runs PostgreSQL on loopback, for tests and trials.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/server.bash"

usage() {
	cat <<'END'
Usage: scripts/postgres.sh COMMAND [--port PORT]

  start    start an empty server, and print what "env" prints
  stop     stop the server and delete its data
  env      print the variables by which the tests find the server
  crash    end the server with no checkpoint, keeping its data
  resume   start it again, unless it is running

  --port PORT   which server; it listens on 127.0.0.1 (default 15432)

Needs Debian's package postgresql, or another build's pg_ctl and initdb on the
PATH. PostgreSQL refuses to run as root, so root's server runs as "nobody", who
must be able to read that build. Data and the log go to a temporary directory,
with a link to it in $MULLIGAN_CACHE (default ~/.cache/mulligan).

Example:
  eval "$(scripts/postgres.sh start)"
  go test ./examples/postgres
  scripts/postgres.sh stop
END
}

listening() { answers "$port"; }

# as_owner runs one of PostgreSQL's programs in the server's directory.
as_owner() (
	cd -P "$server"
	((EUID != 0)) || exec runuser -u nobody -- "$@"
	exec "$@"
)

control() { as_owner pg_ctl --pgdata data --silent "$@"; }

running() { [[ -d $server/data ]] && control status >/dev/null; }

launch() {
	control start --log log </dev/null >&2 || {
		tail -n 30 "$server/log" >&2
		die "the server did not start"
	}
}

end() { ! running || control stop --mode immediate; }

start() {
	local dir
	! listening || die "127.0.0.1:$port is in use; stop that server, or choose another --port"
	mkdir -p "$cache"
	stop
	dir=$(mktemp -d "${TMPDIR:-/tmp}/mulligan-postgres.XXXXXX")
	ln -s "$dir" "$server"
	trap stop EXIT
	# A superuser can run programs, so others on this machine must not guess it.
	od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$dir/password"
	((EUID != 0)) || chown -R nobody "$dir"
	echo "Starting $(pg_ctl --version | cut -d' ' -f2,3 | tr -d '()') in $dir" >&2
	as_owner initdb --pgdata data --username app --pwfile password --auth scram-sha-256 \
		--encoding UTF8 --locale C --no-sync >/dev/null
	cat >>"$dir/data/postgresql.conf" <<END
listen_addresses = '127.0.0.1'
port = $port
unix_socket_directories = ''
END
	launch
	trap - EXIT
	print_env
}

stop() {
	[[ -L $server ]] || return 0
	end
	rm -rf "$(readlink "$server")" "$server"
}

print_env() {
	printf 'export MULLIGAN_POSTGRES_%s=%q\n' \
		URL "postgres://app:$(cat "$server/password")@127.0.0.1:$port/postgres?sslmode=disable" \
		PORT "$port"
}

command='' port=15432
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
	start | stop | env | crash | resume) command=$1 ;;
	*) die "unknown argument '$1'; see --help" ;;
	esac
	shift
done
if [[ -z $command ]]; then
	usage >&2
	exit 2
fi
check_port "$port" 65535

server=$cache/postgres-$port
# Debian keeps the server's programs off the PATH.
PATH=$PATH:/usr/sbin:$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)
command -v pg_ctl >/dev/null || die "PostgreSQL (pg_ctl) is needed"

if [[ $command != start && $command != stop ]]; then
	[[ -d $server/data ]] || die "no server was started at port $port"
fi

case $command in
start) start ;;
stop) stop ;;
env) print_env ;;
crash) end ;;
resume) running || launch ;;
esac
