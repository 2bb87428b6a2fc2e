"""The command line. Each module registers its commands, and imports what is heavy only in their handlers."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from irt_core.errors import IrtError
from trendlink.schemas.problems import Refusal, printable

# In the order of --help.
FAMILIES = (
    "demo",
    "init",
    "simulate",
    "check",
    "update",
    "read",
    "report",
    "export",
    "audit",
    "serve",
    "link",
)


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="trendlink",
        description="Keep the trend of a large-scale assessment up to date.",
        epilog="Exit status: 0 done, 1 refused with the reason, 2 wrong call.",
    )
    root.add_argument("--version", action=_ShowRelease, nargs=0, help="show trendlink's own version")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    present = {module.name for module in iter_modules(__path__)}
    for family in FAMILIES:
        if family in present:
            import_module(f"{__name__}.{family}").register(commands)
    return root


def main(argv: Sequence[str] | None = None) -> int:
    arguments = parser().parse_args(argv)
    try:
        status = arguments.run(arguments)
        sys.stdout.flush()
    except (Refusal, IrtError) as refusal:
        return _refuse(str(refusal))
    except BrokenPipeError:
        # The reader, `head` perhaps, has what it wants. Python would complain again when it flushes.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _refuse(f"{place}{error.strerror or error}.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return int(status or 0)


def _refuse(text: str) -> int:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)
    return 1


class _ShowRelease(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"trendlink {version('trendlink')}")
        parser.exit()
