"""The commands and their flags. Nothing heavy is imported here unless a model's own flags are needed."""

import argparse
from functools import partial
from typing import Any, NoReturn

from penchant import __version__
from penchant.cli.serving import serve_flags

DEFAULT_MODEL = "wmf"
COLUMN_ROLES = ("user", "item", "value", "time")
_SETTINGS_NOTE = "Each setting of the model is a flag too, such as --factors 64. `penchant models wmf` lists them."


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"penchant: {message}. See `{self.prog} --help`.\n")


def parse(words: list[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="penchant", description="Recommendations, predictions and their reasons, from ratings or clicks."
    )
    parser.add_argument("--version", action="version", version=f"penchant {__version__}")
    subparsers = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    commands = {}
    for define in (_train, _recommend, _predict, _similar, _explain, _evaluate, _serve, _info, _models):
        name = define.__name__.lstrip("_")
        commands[name] = subparsers.add_parser(name, help=define.__doc__, description=define.__doc__)
        define(commands[name])
    if not words:
        parser.print_help()
        parser.exit()
    if words[0] not in ("train", "evaluate"):
        return parser.parse_args(words)
    model = _add_settings(commands[words[0]], words)
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        flag = next((word for word in unknown if word.startswith("-")), unknown[0])
        parser.exit(
            2,
            f"penchant: {flag} is no flag of {words[0]} with {model}. `penchant models {model}` lists its settings.\n",
        )
    return arguments


def _add_settings(command: argparse.ArgumentParser, words: list[str]) -> str:
    """Give the command a flag for each setting of the chosen model, gathered under "setting.NAME"."""
    peek = _Parser(prog=command.prog, add_help=False)
    peek.add_argument("-m", "--model")
    chosen = peek.parse_known_args(words)[0].model
    if chosen is None and {"-h", "--help"} & set(words):
        return DEFAULT_MODEL
    from penchant.models import model_named

    model = model_named(chosen or DEFAULT_MODEL)
    group = command.add_argument_group(f"settings of {model.name}")
    for name, declared in model.settings.items():
        flags = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        if name != "liked":  # The data takes that one, so that it holds for testing too.
            switch: dict[str, Any] = {"nargs": "?", "const": "true"} if declared.kind is bool else {}
            group.add_argument(*flags, dest=f"setting.{name}", metavar="X", help=declared.help, **switch)
    return model.name


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false"):
        raise argparse.ArgumentTypeError("say yes or no")
    return text.lower() in ("yes", "true")


def _add_reading(command: argparse.ArgumentParser, values: bool = True) -> None:
    group = command.add_argument_group("reading")
    for role in COLUMN_ROLES if values else COLUMN_ROLES[:2]:
        optional = ", or none" if role in ("value", "time") else ""
        group.add_argument(
            f"--{role}-column", f"--{role}", dest=role, metavar="NAME", help=f"a name or position{optional}"
        )
    group.add_argument("--separator", type=lambda text: "\t" if text in ("tab", r"\t") else text, metavar="TEXT")
    group.add_argument("--header", type=_yes_or_no, metavar="yes|no")
    group.add_argument("--encoding", metavar="NAME")
    if values:
        group.add_argument("--event-column", "--event", dest="event", metavar="NAME", help="each row's type of event")
        group.add_argument("--weights", nargs="+", action="extend", metavar="TYPE=X", help="what each type counts for")
        group.add_argument("--seen", nargs="+", action="extend", metavar="TYPE", help="the types kept out of lists")
        group.add_argument("--half-life", metavar="SPAN", help="days, or such as 12h, after which a count is halved")
        group.add_argument("--values", choices=("ratings", "counts"))
        group.add_argument("--liked", type=float, metavar="X", help="the least value that is a like")
        group.add_argument("--scale", type=float, nargs=2, metavar=("LOW", "HIGH"))
        group.add_argument("--invalid", choices=("error", "drop"), help="what to do with a bad value or time")
        group.add_argument("--decimal", choices=(".", ","), metavar=".|,")
        group.add_argument("--dayfirst", type=_yes_or_no, metavar="yes|no")


def _add_training(command: argparse.ArgumentParser) -> None:
    command.epilog = _SETTINGS_NOTE
    command.add_argument("--implicit", metavar="FILE", help="for the SVD++ family, a log of what else users touched")
    command.add_argument("-m", "--model", help=f"which one (default: {DEFAULT_MODEL}); see `penchant models`")
    _add_reading(command)
    group = command.add_argument_group("filters")
    for flag in ("--min-value", "--max-value"):
        group.add_argument(flag, type=float, metavar="X")
    for flag in ("--since", "--before"):
        group.add_argument(flag, metavar="TIME", help="a date such as 2024-01-31, or a number")
    for flag in ("--min-per-user", "--min-per-item"):
        group.add_argument(flag, type=int, metavar="N")


def _add_output(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", metavar="FILE", help="a .csv, .tsv, .csv.gz or .parquet file to write instead"
    )


def _add_model_file(command: argparse.ArgumentParser) -> None:
    command.add_argument("model_file", metavar="MODEL", help="a file from `penchant train`")
    _add_output(command)


def _add_ids(command: argparse.ArgumentParser, flag: str, metavar: str, help: str) -> None:
    command.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=help)


def _add_lists(command: argparse.ArgumentParser) -> None:
    command.add_argument("-n", type=int, default=10, help="the length of each list (default: 10)")
    _add_ids(command, "--allow", "ID", "list only these: ids, or a file of ids or of user,item pairs")
    _add_ids(command, "--deny", "ID", "never list these; given in the same ways")


_add_history = partial(
    _add_ids, flag="--history", metavar="ITEM", help="a visitor's items, each alone or as ITEM=VALUE"
)


def _train(command: argparse.ArgumentParser) -> None:
    """train a model on a file of ratings or clicks"""
    command.add_argument("data", nargs="+", metavar="DATA", help="CSV, TSV or Parquet files, or a pattern")
    command.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")
    command.add_argument("--items", metavar="FILE", help="a table of items' titles, which results then show")
    command.add_argument("--validation", metavar="FILE", help="rows to stop by, instead of a random part")
    _add_training(command)


def _recommend(command: argparse.ArgumentParser) -> None:
    """list the best items for users, or for a visitor"""
    _add_model_file(command)
    _add_ids(command, "--user", "USER", "whom for (default: everyone)")
    _add_history(command)
    _add_lists(command)
    command.add_argument("--include-seen", action="store_true", help="also list items that the user has already")
    command.add_argument("--reasons", action="store_true", help="name the items that lead to each one")


def _predict(command: argparse.ArgumentParser) -> None:
    """score given pairs of user and item"""
    _add_model_file(command)
    command.add_argument("pairs", nargs="+", metavar="PAIRS", help="a file with a user and an item column")
    _add_reading(command, values=False)


def _similar(command: argparse.ArgumentParser) -> None:
    """list similar items or users"""
    _add_model_file(command)
    command.add_argument("ids", nargs="*", metavar="ITEM", help="the items to start from (default: all)")
    side = command.add_mutually_exclusive_group()
    side.add_argument("--item", nargs="+", action="extend", help="the same, as a flag")
    side.add_argument("--user", nargs="*", action="extend", help="compare users instead")
    _add_lists(command)


def _explain(command: argparse.ArgumentParser) -> None:
    """show which of a user's items lead to a score"""
    _add_model_file(command)
    command.add_argument("--user")
    command.add_argument("--item", required=True, help="the item whose score to explain")
    _add_history(command)
    command.add_argument("-n", type=int, help="show only this many rows")


def _evaluate(command: argparse.ArgumentParser) -> None:
    """measure accuracy, beside the trivial baseline"""
    command.usage = "penchant evaluate MODEL TEST [flags]\n       penchant evaluate DATA [--model NAME] [flags]"
    command.add_argument("files", nargs="+", metavar="FILE", help="a saved model and test rows, or data to split")
    _add_ids(command, "--metrics", "METRIC", "such as rmse, ndcg@10, recall@20 or auc")
    command.add_argument("--by", choices=("random", "time", "last"), help="how to split (default: time, given times)")
    command.add_argument("--test", metavar="SIZE|FILE", help="the share or rows to hold out (default: 0.2), or a file")
    _add_output(command)
    _add_training(command)


def _serve(command: argparse.ArgumentParser) -> None:
    """answer over HTTP, with a page to explore the model"""
    serve_flags(command)


def _info(command: argparse.ArgumentParser) -> None:
    """describe a saved model"""
    _add_model_file(command)
    command.add_argument("--curve", action="store_true", help="show the learning curve instead")


def _models(command: argparse.ArgumentParser) -> None:
    """list the models, or one model's settings"""
    command.add_argument("name", nargs="?", metavar="MODEL")
    _add_output(command)
