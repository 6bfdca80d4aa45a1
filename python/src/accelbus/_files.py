"""Moves files with the `accelbus` command.

Which files an upload leaves out, and what a download may write, are rules that guard secrets and
folders. They exist once, in the command, so that both ways to submit a job follow the same ones.
"""

import asyncio
import json
import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._calls import log
from ._errors import Error, Invalid, NotFound, Unavailable

#: The command's exit statuses that have an exception of their own.
_ERRORS = {2: Invalid, 3: Unavailable}


async def run(arguments: Sequence[str], connection: Mapping[str, str]) -> Any:
    """Gives the command's JSON. Its notes, such as what an upload leaves out, go to the logger."""
    process = await asyncio.create_subprocess_exec(
        _command(),
        *arguments,
        env={**os.environ, **connection},
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        printed, said = await process.communicate()
    finally:
        if process.returncode is None:
            process.terminate()
    notes = said.decode(errors="replace").splitlines()
    errors = [note.removeprefix("error: ") for note in notes if note.startswith("error: ")]
    for note in notes:
        if not note.startswith(("error: ", "uploaded ")):
            log.warning("%s", note)
    # A download that lacks some files fails, and still prints what it fetched.
    if printed and (result := json.loads(printed)):
        return result
    kind = _ERRORS.get(process.returncode or 0, Error)
    raise kind(errors[0] if errors else f"`accelbus` ended with status {process.returncode}")


def _command() -> str:
    beside_python = str(Path(sys.executable).parent)
    path = os.pathsep.join([beside_python, *os.get_exec_path()])
    if found := shutil.which(os.environ.get("ACCELBUS_BIN", "accelbus"), path=path):
        return found
    raise NotFound(
        "uploads and downloads need the `accelbus` command; "
        "put it on the PATH, or name it in ACCELBUS_BIN"
    )
