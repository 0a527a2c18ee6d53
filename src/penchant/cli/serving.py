"""`penchant serve`: its flags, and starting the server. Nothing heavy is imported until it starts."""

import os
import re
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from dataclasses import fields
from typing import Any

from penchant.errors import extra
from penchant.serve.options import TOKEN_VARIABLE, Options

STORE_HELP = "an SQLite file, or postgresql://user@host/name"
_UNITS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def _seconds(span: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?([a-z]*)", span)
    if not found or found[2] not in _UNITS or not float(found[1]):
        raise ArgumentTypeError(f"give a span such as 30s, 10m or 6h, not {span!r}")
    return float(found[1]) * _UNITS[found[2]]


def serve_flags(command: ArgumentParser) -> None:
    command.epilog = f"If {TOKEN_VARIABLE} is set in the environment, requests need `Authorization: Bearer TOKEN`."
    command.set_defaults(output=None)
    add = command.add_argument
    add("model_file", metavar="MODEL", help="a file from `penchant train`; replace it to switch models")
    add("--port", type=int, default=Options.port, metavar="P", help="0 takes a free one (default: %(default)s)")
    add("--host", default=Options.host, metavar="ADDRESS", help="beyond loopback, needs a token (default: %(default)s)")
    add("--workers", type=int, default=Options.workers, metavar="N", help="processes (default: %(default)s)")
    add("--deny", metavar="FILE", help="items never to list, one a row; reread when it changes")
    add("--events", metavar="STORE", help=f"take POST /events, and keep them here: {STORE_HELP}")
    add("--update-every", type=_seconds, metavar="SPAN", help="take the events into MODEL this often, such as 10m")
    add(
        "--keep-alive",
        type=int,
        default=Options.keep_alive,
        metavar="SECONDS",
        help="how long an idle connection stays open (default: %(default)s)",
    )
    add(
        "--reveal-histories",
        action=BooleanOptionalAction,
        help="answer requests that show what a stored user did (default: on loopback only)",
    )
    add(
        "--min-users",
        type=int,
        default=Options.min_users,
        metavar="N",
        help="similar items leave out what fewer people touched (default: %(default)s)",
    )


def serve(arguments: Namespace) -> None:
    given: dict[str, Any] = vars(arguments) | {"token": os.environ.get(TOKEN_VARIABLE, "").strip() or None}
    options = Options(**{field.name: given[field.name] for field in fields(Options)})
    extra("penchant.serve.running", "serve").run(options)
