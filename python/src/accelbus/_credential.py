"""Finds a `.creds` file as the command line does, and reads what Accelbus wrote into it."""

import base64
import json
import os
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from ._errors import Invalid, Unavailable

_JWT = re.compile(r"BEGIN NATS USER JWT-+\n[\w-]+\.([\w-]+)\.[\w-]+\n")
_SEED = re.compile(r"BEGIN USER NKEY SEED-+\nSU[A-Z2-7]{56}\n")
_SERVER = re.compile(r"^# accelbus server: (.+)$", re.MULTILINE)
_CERTIFICATE = "-----BEGIN CERTIFICATE-----"


@dataclass(frozen=True)
class Credential:
    path: Path
    text: str = field(repr=False)
    project: str
    user: str
    #: One or more URLs, with commas between them.
    server: str | None
    #: Trusts only the file's own CA, if it has one.
    tls: ssl.SSLContext | None


def find(project: str | None) -> Path:
    """The login that is saved for `project`, or the usual one, or the local deployment's admin."""
    state = Path(os.environ.get("XDG_STATE_HOME", ""))
    state = state if state.is_absolute() else Path.home() / ".local/state"
    home = Path(os.environ.get("ACCELBUS_HOME") or state / "accelbus")
    others = [path for path in home.glob("logins/*.creds") if path.stem == project]
    for path in [*others, home / "login.creds", home / "admin.creds"]:
        if os.path.exists(path):
            return path
    raise Unavailable(
        f"there is no deployment in {home}; start one with `accelbus up`, "
        "or use one with `accelbus join TOKEN` or `accelbus login FILE`"
    )


def read(path: Path) -> Credential:
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}", "creds") from None
    name = _name(text)
    if name is None or not _SEED.search(text):
        raise Invalid(f"{path} is no credential from `accelbus user add`", "creds")
    user = re.fullmatch(r"user\.([\w-]+)\.([\w-]+)", name)
    if not user:
        raise Invalid(f"{path} is for {name}, not for a user", "creds")
    server = _SERVER.search(text)
    tls = _trust(text, path) if _CERTIFICATE in text else None
    urls = server[1].strip() if server else None
    return Credential(path.absolute(), text, user[1], user[2], urls, tls)


def _name(text: str) -> str | None:
    """The JWT's `name` claim. Its signature is the server's to check."""
    claims = _JWT.search(text)
    try:
        return (
            str(json.loads(base64.urlsafe_b64decode(claims[1] + "==="))["name"]) if claims else None
        )
    except (ValueError, KeyError, TypeError):
        return None


def _trust(text: str, path: Path) -> ssl.SSLContext:
    lines = text[text.index(_CERTIFICATE) :].splitlines()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context.load_verify_locations(cadata="\n".join(line.lstrip("# ") for line in lines) + "\n")
    except (ssl.SSLError, TypeError) as error:
        raise Invalid(f"the certificate in {path} is damaged: {error}", "creds") from None
    return context
