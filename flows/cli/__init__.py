"""The command line. Each module registers its commands, and imports what is heavy only in their handlers."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from irt_core._base.errors import IrtError
from trendlink.flows import __version__
from trendlink.flows.cli.process import set_up_process
from trendlink.schemas.problems import Refusal, printable

# In the order of --help.
FAMILIES = (
    "demo",
    "init",
    "simulate",
    "check",
    "review",
    "update",
    "read",
    "analyze",
    "report",
    "export",
    "audit",
    "serve",
    "link",
)


def parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The program's parser, and each command's."""
    root = argparse.ArgumentParser(
        prog="trendlink",
        description="Keep the trend of a large-scale assessment up to date.",
        epilog="Exit status: 0 done, 1 refused with the reason, 2 wrong call.",
    )
    root.add_argument("--version", action="version", version=f"trendlink {__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for family in FAMILIES:
        import_module(f"{__name__}.{family}").register(commands)
    return root, dict(commands.choices)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    root, commands = parsers()
    # Only a command's own parser lets options stand between its other arguments.
    if words and words[0] in commands:
        arguments = commands[words[0]].parse_intermixed_args(words[1:])
    else:
        arguments = root.parse_args(words)
    set_up_process()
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
    except MemoryError:
        return _refuse("The command ran out of memory. Close other programs, or use a machine with more.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    return int(status or 0)


def _refuse(text: str) -> int:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)
    return 1
