"""The commands and their flags. Nothing heavy is imported here unless a model's own flags are needed."""

import argparse
from typing import Any, NoReturn

from penchant import __version__
from penchant.cli import flags
from penchant.cli.flags import DEFAULT_MODEL, FACTOR_MODEL
from penchant.cli.rules import add_rules
from penchant.cli.serving import STORE_HELP, serve_flags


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
    for define in _COMMANDS:
        name = define.__name__.lstrip("_").replace("_", "-")
        commands[name] = subparsers.add_parser(name, help=define.__doc__, description=define.__doc__)
        define(commands[name])
    if not words:
        parser.print_help()
        parser.exit()
    if words[0] not in commands:
        return parser.parse_args(words)
    command, named = commands[words[0]], argparse.Namespace(command=words[0])
    if words[0] not in ("train", "evaluate", "tune"):
        return (
            command.parse_args(words[1:], named) if "--" in words else command.parse_intermixed_args(words[1:], named)
        )
    model = _add_settings(command, words)
    arguments, unknown = command.parse_known_args(words[1:], named)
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
    from penchant.model.registry import model_named

    given = {word[2:].partition("=")[0].replace("-", "_") for word in words if word.startswith("--")}
    of_factors = {"ray", *model_named(FACTOR_MODEL).settings} - set(model_named(DEFAULT_MODEL).settings)
    default = FACTOR_MODEL if words[0] == "tune" or given & of_factors else DEFAULT_MODEL
    command.set_defaults(default_model=default)
    model = model_named(chosen or default)
    # A model's own half_life takes the place of the reading flag.
    group = command.add_argument_group(f"settings of {model.name}", conflict_handler="resolve")
    for name, declared in model.settings.items():
        spellings = dict.fromkeys([f"--{name.replace('_', '-')}", f"--{name}"])
        if name != "liked":  # The data takes that one, so that it holds for testing too.
            switch: dict[str, Any] = {"nargs": "?", "const": "true"} if declared.kind is bool else {}
            group.add_argument(*spellings, dest=f"setting.{name}", metavar="X", help=declared.help, **switch)
    return model.name


def _train(command: argparse.ArgumentParser) -> None:
    """train a model on a file of ratings or clicks"""
    flags.add_new_model(command)
    command.add_argument("--checkpoint", metavar="FILE", help="keep the work so far here, and resume from it")
    flags.add_ray(command)
    command.add_argument("--validation", metavar="FILE", help="rows to stop by, instead of a part of DATA")
    flags.add_training(command)


def _recommend(command: argparse.ArgumentParser) -> None:
    """list the best items for users, or for a visitor"""
    flags.add_model_file(command)
    flags.add_words(command, "--user", "USER", "whom for: ids, or a file of them (default: everyone)")
    flags.add_history(command)
    flags.add_attributes_and_context(command)
    flags.add_lists(command)
    flags.add_ray(command)
    flags.add_include_seen(command)
    command.add_argument("--reasons", action="store_true", help="name the items that lead to each one")
    flags.add_rating(command)
    add_rules(command)


def _audience(command: argparse.ArgumentParser) -> None:
    """list the users who are most likely to want an item"""
    flags.add_model_file(command)
    command.add_argument("ids", nargs="*", metavar="ITEM", help="the items, or a file of them")
    flags.add_words(command, "--item", "ITEM", "the same, as a flag")
    flags.add_lists(command)
    command.add_argument("--include-seen", action="store_true", help="also list users who have the item already")


def _embeddings(command: argparse.ArgumentParser) -> None:
    """write the items' or the users' vectors"""
    flags.add_model_file(command)
    command.add_argument("side", nargs="?", choices=("item", "user"), default="item")
    command.add_argument("--biases", action="store_true", help="so that dot products give the model's ranking")


def _predict(command: argparse.ArgumentParser) -> None:
    """score given pairs of user and item"""
    flags.add_model_file(command)
    command.add_argument(
        "pairs", nargs="+", metavar="PAIRS", help="a file with a user and an item column; with --history, also items"
    )
    flags.add_history(command)
    flags.add_rating(command)
    command.add_argument("--interval", type=float, metavar="P", help="for Bayesian models, add a range such as 0.9")
    flags.add_reading(command, values=False)


def _similar(command: argparse.ArgumentParser) -> None:
    """list similar items or users"""
    flags.add_model_file(command)
    command.add_argument(
        "ids", nargs="*", metavar="ITEM", help="the items to start from, or a file of them (default: all)"
    )
    side = command.add_mutually_exclusive_group()
    side.add_argument("--item", nargs="+", action="extend", help="the same, as a flag")
    side.add_argument("--user", nargs="*", action="extend", help="compare users instead")
    flags.add_lists(command)
    add_rules(command, reranks=False)


def _explain(command: argparse.ArgumentParser) -> None:
    """show which of a user's items lead to a score"""
    flags.add_model_file(command)
    command.add_argument("--user")
    command.add_argument("--item", required=True, help="the item whose score to explain")
    flags.add_history(command)
    flags.add_attributes_and_context(command)
    command.add_argument("-n", type=int, help="show only this many rows")


def _evaluate(command: argparse.ArgumentParser) -> None:
    """measure accuracy, beside the trivial baseline"""
    forms = "MODEL TEST", "DATA [--model NAME]", "TEST --lists FILE [--train FILE]"
    command.usage = "\n       ".join(f"penchant evaluate {form} [flags]" for form in forms)
    command.add_argument("--lists", metavar="FILE", help="measure a table of user, item and rank instead of a model")
    command.add_argument("--train", metavar="FILE", help="the rows that those lists were made from")
    command.add_argument("files", nargs="+", metavar="FILE", help="a saved model and test rows, or data to split")
    flags.add_split(command)
    add_rules(command, shows=False)
    flags.add_output(command)
    flags.add_training(command)


def _compare(command: argparse.ArgumentParser) -> None:
    """measure several models on the same targets"""
    command.usage = "penchant compare DATA [flags]\n       penchant compare MODEL MODEL... --test FILE [flags]"
    flags.add_words(command, "--lists", "FILE", "tables of user, item and rank that take part too")
    command.add_argument(
        "--fail-if-worse", metavar="SHARE", help="exit with 3 if the second model is worse by more than, say, 2%%"
    )
    flags.add_data(command)
    flags.add_goal(command)
    flags.add_split(command)
    add_rules(command, shows=False)
    flags.add_grid(command)
    command.add_argument("--seeds", type=int, metavar="N", help="repeat with this many seeds, and show the spread")
    for add in (flags.add_output, flags.add_report, flags.add_ray, flags.add_extras, flags.add_filters):
        add(command)


def _tune(command: argparse.ArgumentParser) -> None:
    """search one model's settings, and save the best"""
    flags.add_search(command)
    command.add_argument("--trials", type=int, metavar="N", help="the most trials to make")
    command.add_argument("--study", metavar="FILE", help="keep the trials here, and go on from them")
    flags.add_grid(command)
    command.add_argument("--by", choices=("random", "time", "last"), help="with --grid, how to split")
    flags.add_candidates(command)
    add_rules(command, shows=False)
    flags.add_ray(command)
    flags.add_training(command)


def _auto(command: argparse.ArgumentParser) -> None:
    """choose, tune and blend models in a given time, and save the result"""
    flags.add_search(command)
    flags.add_goal(command)
    command.add_argument("--threads", type=int, metavar="N")
    flags.add_filters(command)


def _update(command: argparse.ArgumentParser) -> None:
    """add new rows or attributes to a saved model"""
    flags.add_model_file(command, changed=True)
    flags.add_data(command, "*")
    command.add_argument("--events", metavar="STORE", help=f"instead of DATA, a server's live events: {STORE_HELP}")
    flags.add_features(command)
    flags.add_reading(command)


def _forget(command: argparse.ArgumentParser) -> None:
    """remove users from a saved model"""
    flags.add_model_file(command, changed=True)
    command.add_argument("ids", nargs="*", metavar="USER", help="their ids, or a file of them")
    flags.add_words(command, "--user", "USER", "the same, as a flag")
    command.add_argument("--events", metavar="STORE", help="erase their live events too, in this store")


def _remove(command: argparse.ArgumentParser) -> None:
    """take pairs of user and item out of a saved model, such as deleted ratings"""
    flags.add_pairs(command)


def _dismiss(command: argparse.ArgumentParser) -> None:
    """never list these items for these users, who are not interested"""
    flags.add_pairs(command)


def _dismissals(command: argparse.ArgumentParser) -> None:
    """list a saved model's dismissed pairs"""
    flags.add_model_file(command)


def _remove_items(command: argparse.ArgumentParser) -> None:
    """withdraw items from a saved model"""
    flags.add_corrected(command)
    command.add_argument("ids", nargs="+", metavar="ITEM", help="their ids, or a file of them")


def _merge_items(command: argparse.ArgumentParser) -> None:
    """make duplicate items one in a saved model"""
    flags.add_corrected(command)
    command.add_argument("pairs", nargs="+", metavar="OLD=NEW", help="or a file with the columns old and new")


def _fm(command: argparse.ArgumentParser) -> None:
    """train a factorization machine on a libFM or SVMlight file, and predict another"""
    command.add_argument("files", nargs=2, metavar="FILE", help="the rows to train on, and the rows to predict")
    command.add_argument("--task", choices=("regression", "classification"), help="by default, by the targets")
    command.add_argument("--solver", choices=("gibbs", "als", "sgd"))
    for name in ("factors", "degree", "epochs", "seed", "threads"):
        command.add_argument(f"--{name}", type=int, metavar="N")
    for name in ("reg", "bias-reg", "lr", "init-sd"):
        command.add_argument(f"--{name}", type=float, metavar="X")
    flags.add_output(command)


def _serve(command: argparse.ArgumentParser) -> None:
    """answer over HTTP, with a page to explore the model"""
    serve_flags(command)


def _info(command: argparse.ArgumentParser) -> None:
    """describe a saved model, or show how a data file is understood"""
    command.add_argument("model_file", metavar="FILE", help="a model, or data as `penchant train` takes it")
    command.add_argument("--curve", action="store_true", default=None, help="show the learning curve instead")
    command.add_argument("--columns", action="store_true", default=None, help="show the items' attributes instead")
    flags.add_output(command)
    flags.add_reading(command)


def _models(command: argparse.ArgumentParser) -> None:
    """list the models, or one model's settings"""
    command.add_argument("name", nargs="?", metavar="MODEL")
    flags.add_output(command)


def _compile(command: argparse.ArgumentParser) -> None:
    """compile the code of every model now, as for a container's image"""
    command.set_defaults(output=None)


_COMMANDS = (
    _train, _recommend, _predict, _similar, _audience, _embeddings, _explain, _evaluate, _compare, _tune, _auto,
    _update, _forget, _remove, _dismiss, _dismissals, _remove_items, _merge_items, _fm, _serve, _info, _models,
    _compile,
)  # fmt: skip
