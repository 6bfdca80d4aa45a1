# Fetches the agent and runs it, in the foreground. Running it again does no harm.
set -eu
# A command that starts machines on the broker's own host passes on the broker's variables.
unset NATS_URL NATS_CREDS ACCELBUS_NAME ACCELBUS_HEARTBEAT_FILE ACCELBUS_PROVIDER_KEY ACCELBUS_BOOTSTRAP
if [ "$(id -u)" = 0 ]; then
    home=/var/lib/accelbus
    if [ -z "${ACCELBUS_RUN_AS:-}" ]; then
        id accelbus-job >/dev/null 2>&1 || useradd --create-home accelbus-job || true
        ACCELBUS_RUN_AS=$(id -un accelbus-job 2>/dev/null || echo nobody)
        export ACCELBUS_RUN_AS
    fi
else
    # A rented machine serves one user, so nobody has to be kept apart.
    export ACCELBUS_RUN_AS="${ACCELBUS_RUN_AS:-self}"
    home=${XDG_STATE_HOME:-${HOME:-/tmp}/.local/state}/accelbus
fi
home=${ACCELBUS_HOME:-$home}/rented/$name
mkdir -p "$home"
export ACCELBUS_HOME="$home/state"
[ -z "$cpus" ] || export ACCELBUS_CPUS="${ACCELBUS_CPUS:-$cpus}"
[ -z "$memory" ] || export ACCELBUS_MEMORY="${ACCELBUS_MEMORY:-$memory}"
(umask 077 && printf %s "$token" >"$home/token.creds")

from_the_broker() {
    python3 - "$home/token.creds" "$name" "$broker" <<'PYTHON'
import base64, json, socket, ssl, sys, urllib.parse
token, name, url = open(sys.argv[1]).read(), sys.argv[2], urllib.parse.urlsplit(sys.argv[3].split(",")[0])
link = socket.create_connection((url.hostname, url.port or 4222), timeout=60)
link.makefile("rb", buffering=0).readline()
_, begin, ca = token.partition("-----BEGIN CERTIFICATE-----")
if ca or url.scheme == "tls":
    trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca:
        trust.load_verify_locations(cadata=begin + ca)
    else:
        trust.load_default_certs()
    link = trust.wrap_socket(link, server_hostname=url.hostname)
lines, inbox = link.makefile("rb"), f"_INBOX._join.{name}.agent"
hello = json.dumps({"jwt": token.splitlines()[1], "verbose": False})
link.sendall(f"CONNECT {hello}\r\nSUB {inbox} 1\r\n".encode())
part = {"next_offset": 0, "ended": False}
while not part["ended"]:
    ask = json.dumps({"offset": part["next_offset"]})
    link.sendall(f"PUB accelbus.v1.join.{name}.renter.agent {inbox} {len(ask)}\r\n{ask}\r\n".encode())
    line = lines.readline()
    while not line.startswith(b"MSG"):
        if not line or line.startswith(b"-ERR"):
            sys.exit(f"the broker hung up: {line}")
        if line.startswith(b"PING"):
            link.sendall(b"PONG\r\n")
        line = lines.readline()
    part = json.loads(lines.read(int(line.split()[-1]) + 2))
    if "error" in part:
        sys.exit(part["error"]["message"])
    sys.stdout.buffer.write(base64.b64decode(part["data"]))
PYTHON
}

fetch() {
    if [ -n "$agent_url" ]; then
        curl --fail --silent --show-error --location --proto-redir =https "$agent_url"
    else
        from_the_broker
    fi
}

agent=$own_agent
[ -x "$agent" ] || agent=$(command -v accelbus || true)
[ -x "$agent" ] && [ -z "$agent_url" ] || agent=$home/accelbus
tries=0
until [ -x "$agent" ]; do
    if fetch >"$agent.part"; then
        chmod 755 "$agent.part"
        mv "$agent.part" "$agent"
    else
        tries=$((tries + 1))
        [ "$tries" -lt 30 ]
        sleep 5
    fi
done
exec "$agent" agent join "$home/token.creds"
