# What the scripts that run a server have in common. They source it.

die() {
	echo "${0##*/}: $*" >&2
	exit 1
}

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${MULLIGAN_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/mulligan}
[[ $cache == /* ]] || cache=$PWD/$cache

# answers PORT succeeds if something listens there on loopback.
answers() { (exec 3<>"/dev/tcp/127.0.0.1/$1") 2>/dev/null; }

# check_port PORT HIGHEST refuses a value of --port that is out of range.
check_port() {
	if ! [[ $1 =~ ^[1-9][0-9]{3,4}$ ]] || (($1 < 1024 || $1 > $2)); then
		die "--port must be between 1024 and $2"
	fi
}

# make_certificates DIR [NAME] puts an authority, a server's certificate and a client's
# in DIR/certs. NAME is the common name of the last two.
make_certificates() (
	mkdir "$1/certs"
	cd "$1/certs"
	local name new=(openssl req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
	"${new[@]}" -x509 -days 30 -subj /CN=mulligan-test-ca -keyout ca.key -out ca.pem
	for name in server client; do
		"${new[@]}" -subj "/CN=${2:-mulligan-test-$name}" -keyout $name.key -out $name.csr
		openssl x509 -req -sha256 -days 30 -in $name.csr -CA ca.pem -CAkey ca.key -CAcreateserial -out $name.pem \
			-extfile <(echo "subjectAltName=IP:127.0.0.1,DNS:localhost")
	done
) 2>"$1/openssl.log"

# download_jars NAME VERSION puts the jars that scripts/NAME.pom.xml lists in
# $cache/NAME-VERSION, unless they are there.
download_jars() {
	local libs=$cache/$1-$2 work
	[[ -d $libs ]] && return
	command -v mvn >/dev/null || die "Maven (mvn) is needed to download $1"
	echo "Downloading $1 $2" >&2
	work=$(mktemp -d "$cache/download.XXXXXX")
	if ! mvn -B -q -f "$here/$1.pom.xml" -Dserver.version="$2" \
		dependency:copy-dependencies -DoutputDirectory="$work/libs" >&2; then
		rm -rf "$work"
		die "could not download $1 $2"
	fi
	# Renamed last, so that an interrupted download is never taken for a whole one.
	[[ -d $libs ]] || mv "$work/libs" "$libs"
	rm -rf "$work"
}
