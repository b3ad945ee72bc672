"""The `surefoot` command. Each subcommand is a module here with `configure(parser)` and `run(arguments)`."""

import argparse
import gc
import importlib
import os
import sys
from types import ModuleType
from typing import NoReturn

import surefoot
from surefoot.errors import ConfigError, SurefootError, UntrustedError, command_line, did_you_mean, printable

COMMANDS = {
    "train": "Train a policy on an environment.",
    "resume": "Go on with a run from its latest checkpoint.",
    "eval": "Score a run's agent on fresh episodes.",
    "watch": "Watch a run's agent play, in a window or as a video.",
    "report": "Write one HTML page about one or more runs.",
    "doctor": "Name what is wrong with a run, and the setting to try.",
    "export": "Write a run's policy as one ONNX file.",
    "record": "Write a run's episodes to a file of demonstrations.",
    "imitate": "Clone a policy from demonstrations.",
    "compare": "Compare algorithms, presets or settings over several seeds.",
    "tune": "Search for better settings, and try the winner on fresh seeds.",
    "explain": "Write a page that teaches how PPO works.",
    "check": "Try an environment, and report what would break or slow its training.",
    "presets": "List the presets, or print one.",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ConfigError(f"{message}. See: {self.prog} --help")


def parse(arguments: list[str]) -> argparse.Namespace:
    """The arguments of a command, with its name as `command`."""
    listing = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    top = _Parser(
        prog="surefoot",
        usage="surefoot COMMAND [--help] ...",
        description=f"Turn a Gymnasium environment into a trained policy.\n\ncommands:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=surefoot.__version__)
    if not arguments or arguments[0].startswith("-"):
        top.parse_args(arguments[:1] or ["--help"])
    name, *rest = arguments
    if name not in COMMANDS:
        raise ConfigError(f"Unknown command {name!r}.{did_you_mean(name, COMMANDS)} See: surefoot --help")
    from surefoot.cli.flags import instead_of, normalized

    parser = _Parser(prog=f"surefoot {name}", description=COMMANDS[name], allow_abbrev=False)
    parser.set_defaults(command=name)
    _module(name).configure(parser)
    parsed, unknown = parser.parse_known_args(normalized(rest))
    if unknown:
        near = instead_of(unknown[0].partition("=")[0], parser._option_string_actions)
        raise ConfigError(f"Unknown argument {unknown[0]!r}.{near} See: surefoot {name} --help")
    return parsed


def _module(command: str) -> ModuleType:
    return importlib.import_module(f"surefoot.cli.{command}")


def program() -> NoReturn:
    """`main` as the whole of a process, where tracing JAX's many lasting objects is a tenth of a short run."""
    gc.set_threshold(50_000)
    try:
        main()
    finally:
        gc.freeze()


def main(arguments: list[str] | None = None) -> NoReturn:
    """Run a command. An error that the user can fix is one message: exit code 2 for a setting, 1 for the rest."""
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        parsed = parse(arguments)
        _module(parsed.command).run(parsed)
        sys.stdout.flush()
    except SurefootError as error:
        message = str(error)
        if isinstance(error, UntrustedError) and error.reason:
            message = f"{error.reason}\n  {command_line(*arguments, '--trust')}"
        print(f"error: {printable(message)}", file=sys.stderr)
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except BrokenPipeError:  # whoever read the output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)
