"""The `penchant` command. Results go to standard output, and everything else to standard error."""

import errno
import gc
import os
import sys
from collections.abc import Sequence

from penchant.cli.arguments import parse
from penchant.cli.flags import with_flags
from penchant.errors import PenchantError

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def run() -> int:
    """`main` in a process of its own, without searching the imported modules for garbage, which is slow."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    try:
        return main()
    finally:
        gc.freeze()


def main(words: Sequence[str] | None = None) -> int:
    try:
        arguments = parse(sys.argv[1:] if words is None else list(words))
        from penchant.cli import commands, inputs  # Only now, so that --help and typing slips are answered at once.

        inputs.check_output(arguments)
        status = getattr(commands, arguments.command.replace("-", "_"))(arguments)
        sys.stdout.flush()
    except PenchantError as error:
        print(f"penchant: {with_flags(' '.join(str(error).splitlines()))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("penchant: interrupted.", file=sys.stderr)
        return 130
    except OSError as error:
        # Python flushes standard output once more as it exits, and would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError) or (os.name, error.errno, error.filename) == ("nt", errno.EINVAL, None):
            return 141
        print(f"penchant: {error}", file=sys.stderr)
        return 1
    return status or 0
