# Fetches the agent and runs it, in the foreground. Running it again does no harm.
set -eu
# A command that starts machines on the broker's own host passes on the broker's variables.
unset NATS_URL NATS_CREDS ACCELBUS_NAME ACCELBUS_HEARTBEAT_FILE ACCELBUS_PROVIDER_KEY ACCELBUS_BOOTSTRAP

# With an argument, it tells the broker why the machine cannot join. Without one, it prints the agent.
ask_the_broker() {
    TOKEN=$token python3 - "$name" "$broker" "$@" <<'PYTHON'
import base64, json, os, socket, ssl, sys, urllib.parse
token, name, url = os.environ["TOKEN"], sys.argv[1], urllib.parse.urlsplit(sys.argv[2].split(",")[0])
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
def call(operation, request):
    ask = json.dumps(request)
    link.sendall(f"PUB accelbus.v1.join.{name}.renter.{operation} {inbox} {len(ask)}\r\n{ask}\r\n".encode())
    line = lines.readline()
    while not line.startswith(b"MSG"):
        if not line or line.startswith(b"-ERR"):
            sys.exit(f"the broker hung up: {line}")
        if line.startswith(b"PING"):
            link.sendall(b"PONG\r\n")
        line = lines.readline()
    reply = json.loads(lines.read(int(line.split()[-1]) + 2))
    if "error" in reply:
        sys.exit(reply["error"]["message"])
    return reply
if sys.argv[3:]:
    call("failure", {"cause": sys.argv[3]})
    sys.exit()
part = {"next_offset": 0, "ended": False}
while not part["ended"]:
    part = call("agent", {"offset": part["next_offset"]})
    sys.stdout.buffer.write(base64.b64decode(part["data"]))
PYTHON
}

# Takes the cause, and what the failed command said. The broker then gives the machine back at once.
give_up() {
    cause="$1: $(printf %s "$2" | tail -n 2 | tr '\n' ' ')"
    echo "$cause" >&2
    ask_the_broker "$cause" || true
    exit 1
}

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
said=$(mkdir -p "$home" 2>&1 && umask 077 && { printf %s "$token" >"$home/token.creds"; } 2>&1) ||
    give_up "it cannot write its files" "$said"
export ACCELBUS_HOME="$home/state"
[ -z "$cpus" ] || export ACCELBUS_CPUS="${ACCELBUS_CPUS:-$cpus}"
[ -z "$memory" ] || export ACCELBUS_MEMORY="${ACCELBUS_MEMORY:-$memory}"
# An image often has its Python only on a PATH of its own.
export ACCELBUS_PASS_ENV="${ACCELBUS_PASS_ENV:-PATH,LD_LIBRARY_PATH}"

fetch() {
    if [ -n "$agent_url" ]; then
        curl --fail --silent --show-error --location --proto-redir =https --retry 3 --output "$agent.part" "$agent_url"
    else
        ask_the_broker >"$agent.part"
    fi
}

agent=$own_agent
[ -x "$agent" ] || agent=$(command -v accelbus || true)
[ -x "$agent" ] && [ -z "$agent_url" ] || agent=$home/accelbus
tries=0
until [ -x "$agent" ]; do
    if said=$(fetch 2>&1); then
        chmod 755 "$agent.part"
        mv "$agent.part" "$agent"
    else
        # Neither a server's refusal nor a missing program will mend itself.
        case $? in 22 | 127) tries=30 ;; *) tries=$((tries + 1)) ;; esac
        [ "$tries" -lt 30 ] || give_up "it cannot fetch the agent" "$said"
        sleep 5
    fi
done
said=$("$agent" --version 2>&1) || give_up "the agent does not run on its $(uname -m) system" "$said"

install_driver() {
    export DEBIAN_FRONTEND=noninteractive
    # A new machine's own updates hold the locks for some minutes, and only `install` can wait for them.
    for _ in $(seq 60); do
        if apt-get update; then break; fi
        sleep 5
    done
    apt-get -o DPkg::Lock::Timeout=600 install --yes "linux-headers-$(uname -r)" || true
    apt-get -o DPkg::Lock::Timeout=600 install --yes "$ACCELBUS_DRIVER_PACKAGE"
}

# Some images have nvidia-smi and no kernel module, so only an answer counts.
if [ -n "${ACCELBUS_DRIVER_PACKAGE:-}" ] && ! said=$(nvidia-smi -L 2>&1); then
    [ ! -e "$home/has-rebooted" ] || give_up "NVIDIA's driver does not work, even after a reboot" "$said"
    said=$(install_driver 2>&1) || give_up "it cannot install $ACCELBUS_DRIVER_PACKAGE" "$said"
    modprobe nvidia || true
    # Another module may have the cards until the next boot, at which this script runs again.
    if ! nvidia-smi -L; then
        touch "$home/has-rebooted"
        exec systemctl reboot
    fi
fi
exec "$agent" agent join "$home/token.creds"
