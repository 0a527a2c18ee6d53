"""The flags that several commands have in common."""

import argparse
import re
import shlex
from functools import partial

DEFAULT_MODEL, FACTOR_MODEL = "hybrid", "wmf"
PAPER_ENDINGS = (".md", ".tex")
COLUMN_ROLES = ("user", "item", "value", "time")
_QUOTED, _NUMBER = r"'[^']*'", r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?"
_VALUE = rf"True|False|{_QUOTED}|{_NUMBER}|\({_NUMBER}, {_NUMBER}\)|\[{_QUOTED}(?:, {_QUOTED})*\]"
_MODEL_HELP = f"see `penchant models`; by default {DEFAULT_MODEL}, but {FACTOR_MODEL} with --ray or one of its settings"
_SETTINGS_NOTE = "Each setting of the model is a flag too, such as --factors 64. `penchant models wmf` lists them."


def _yes_or_no(text: str) -> bool:
    if text.lower() not in ("yes", "no", "true", "false"):
        raise argparse.ArgumentTypeError("say yes or no")
    return text.lower() in ("yes", "true")


def _number_or_no(text: str) -> float | bool:
    try:
        return text.lower() != "no" and float(text)
    except ValueError:
        raise argparse.ArgumentTypeError("give a number, or no") from None


def _typed(word: str) -> str:
    """As a shell takes it. A lone mark would be lost in the sentence."""
    return f"'{word}'" if word in (".", ",") else shlex.quote(word)


def with_flags(message: str) -> str:
    """`message` with Python's keywords spelled as the flags that stand for them."""

    def flag(found: re.Match[str]) -> str:
        name, value = found[1], found[2] or ""
        if name is None:
            return found[0]
        is_column = name in (*COLUMN_ROLES, "event")
        if value in ("True", "False"):
            words = ["yes" if value == "True" else "none" if is_column else "no"]
        else:
            words = [word[1:-1] if word[0] == "'" else word for word in re.findall(rf"{_QUOTED}|{_NUMBER}", value)]
        return " ".join([f"--{name.replace('_', '-')}{'-column' * is_column}", *map(_typed, words)])

    message = re.sub(r"read\((\w+=(?:'\w+')?)\)", r"\1", message)
    as_typed = rf"(?<=[ (]){_QUOTED}|\b[A-Z]\w*\([^()]*\)"  # a cell, or a model with its settings
    message = re.sub(rf"{as_typed}|(?<= )([a-z_]+)=({_VALUE})?(?=[ .,;\n]|$)", flag, message)
    return re.sub(r"\b(user|item)_table\((\w+=(?:'.')?)\)", r"--\1-table \2", message)


def add_reading(command: argparse.ArgumentParser, values: bool = True) -> None:
    group = command.add_argument_group("reading")
    for role in COLUMN_ROLES if values else COLUMN_ROLES[:2]:
        optional = ", or none" if role in ("value", "time") else ""
        group.add_argument(
            f"--{role}-column", f"--{role}", dest=role, metavar="NAME", help=f"a name or position{optional}"
        )
    for side in COLUMN_ROLES[:2]:
        add_words(group, f"--missing-{side}", "ID", f"ids such as NA that stand for no {side}, or `no` to keep all")
    group.add_argument("--layout", choices=("table", "matrix", "lists"), help="a row for each pair, or for each user")
    group.add_argument("--separator", type=lambda text: "\t" if text in ("tab", r"\t") else text, metavar="TEXT")
    group.add_argument("--header", type=_yes_or_no, metavar="yes|no")
    group.add_argument("--encoding", metavar="NAME")
    group.add_argument("--sheet", metavar="NAME", help="a workbook's sheet")
    group.add_argument("--totals", type=_yes_or_no, metavar="yes|no", help="whether the last row is one of totals")
    if values:
        group.add_argument("--event-column", "--event", dest="event", metavar="NAME", help="each row's type of event")
        add_words(group, "--weights", "TYPE=X", "what each type counts for")
        add_words(group, "--seen", "TYPE", "the types kept out of lists")
        group.add_argument("--half-life", metavar="SPAN", help="days, or such as 12h, after which a count is halved")
        group.add_argument("--values", choices=("ratings", "counts"))
        group.add_argument("--liked", type=float, metavar="X", help="the least value that is a like")
        group.add_argument("--scale", type=float, nargs=2, metavar=("LOW", "HIGH"))
        group.add_argument("--unrated", type=_number_or_no, metavar="X", help="the value that stands for not rated")
        group.add_argument("--invalid", choices=("error", "drop"), help="what to do with a faulty row")
        group.add_argument("--decimal", choices=(".", ","), metavar=".|,")
    group.add_argument("--dayfirst", type=_yes_or_no, metavar="yes|no")


def add_data(command: argparse.ArgumentParser, count: str = "+") -> None:
    command.add_argument("data", nargs=count, metavar="DATA", help="files, a pattern, a folder, a URI, or - for a pipe")
    command.add_argument("--items", metavar="FILE", help="a table of items' titles, which results then show")
    _add_table(command, "item", "--items and --item-features: id, title")


def _add_table(command: argparse.ArgumentParser, side: str, options: str) -> None:
    explained = f"how to read {options}, separator, header, encoding, sheet, decimal"
    add_words(command, f"--{side}-table", "NAME=VALUE", explained)


def add_features(command: argparse.ArgumentParser) -> None:
    command.add_argument("--item-features", metavar="FILE", help="a table of items' attributes, such as brand and text")
    command.add_argument("--user-features", metavar="FILE", help="for FM, a table of users' attributes")
    add_words(command, "--kinds", "COLUMN=KIND", "what their columns hold: category, text, number, date; or ignore")
    _add_table(command, "user", "--user-features: id")
    if not any(action.dest == "item_table" for action in command._actions):
        _add_table(command, "item", "--item-features: id")


def add_extras(command: argparse.ArgumentParser) -> None:
    """What only some models have a use for."""
    command.add_argument("--implicit", metavar="FILE", help="for the SVD++ family, a log of what else users touched")
    add_features(command)
    add_words(command, "--context", "COLUMN", "for FM, columns such as time or device that describe each row")


def add_training(command: argparse.ArgumentParser) -> None:
    command.epilog = _SETTINGS_NOTE
    command.add_argument("-m", "--model", help=_MODEL_HELP)
    add_extras(command)
    add_filters(command)


def add_filters(command: argparse.ArgumentParser) -> None:
    add_reading(command)
    group = command.add_argument_group("filters")
    for flag in ("--min-value", "--max-value"):
        group.add_argument(flag, type=float, metavar="X")
    for flag in ("--since", "--before"):
        group.add_argument(flag, metavar="TIME", help="a date such as 2024-01-31, or a number")
    for flag in ("--min-per-user", "--min-per-item"):
        group.add_argument(flag, type=int, metavar="N")


def add_output(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "-o", "--output", metavar="FILE", help="a .csv, .tsv, .csv.gz or .parquet file to write instead"
    )


def add_model_file(command: argparse.ArgumentParser, changed: bool = False) -> None:
    command.add_argument("model_file", metavar="MODEL", help="a file from `penchant train`")
    if changed:
        command.add_argument("-o", "--output", metavar="MODEL", help="the model file to write (default: the same one)")
    else:
        add_output(command)


def add_new_model(command: argparse.ArgumentParser) -> None:
    add_data(command)
    command.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")


def add_words(command: argparse._ActionsContainer, flag: str, metavar: str, help: str) -> None:
    command.add_argument(flag, nargs="+", action="extend", metavar=metavar, help=help)


def add_lists(command: argparse.ArgumentParser) -> None:
    command.add_argument("-n", type=int, default=10, help="the length of each list (default: 10)")
    add_allow_and_deny(command)


def add_allow_and_deny(command: argparse.ArgumentParser) -> None:
    add_words(command, "--allow", "ID", "list only these: ids, or a file of ids or of user,item pairs")
    add_words(command, "--deny", "ID", "never list these; given in the same ways")


def add_include_seen(command: argparse.ArgumentParser) -> None:
    seen = command.add_mutually_exclusive_group()
    seen.add_argument("--include-seen", action="store_true", help="also list items that the user has already")
    seen.add_argument(
        "--only-seen", dest="include_seen", action="store_const", const="only", help="list only those: buy again"
    )


add_history = partial(
    add_words, flag="--history", metavar="ITEM", help="a visitor's items, each alone or as ITEM=VALUE"
)


def add_rating(command: argparse.ArgumentParser) -> None:
    command.add_argument("--rating", action="store_true", help="add the predicted rating, for a model that has one")


def add_corrected(command: argparse.ArgumentParser) -> None:
    add_model_file(command, changed=True)
    command.add_argument("--events", metavar="STORE", help="go through a server's store of live events")


def add_pairs(command: argparse.ArgumentParser) -> None:
    """For the commands that correct a model's pairs."""
    add_corrected(command)
    command.add_argument("pairs", nargs="*", metavar="PAIRS", help="a file with a user and an item column")
    add_words(command, "--user", "USER", "instead of a file: each of these users")
    add_words(command, "--item", "ITEM", "with each of these items")


def add_attributes_and_context(command: argparse.ArgumentParser) -> None:
    add_words(command, "--attributes", "NAME=VALUE", "for FM, what is known of the person, such as city=Oslo")
    add_words(command, "--context", "NAME=VALUE", "for FM, the circumstances, such as device=phone")


def add_search(command: argparse.ArgumentParser) -> None:
    """For the commands that choose a model and save it."""
    add_new_model(command)
    command.add_argument("--seconds", type=float, metavar="S", help="the time to take (default: 60)")
    command.add_argument("--metric", help="what to choose by (default: rmse or ndcg@50)")
    add_report(command)


def add_report(command: argparse.ArgumentParser) -> None:
    command.add_argument("--report", metavar="FILE.html", help="also write a page with the results and their plots")


def add_goal(command: argparse.ArgumentParser) -> None:
    add_words(command, "--models", "NAME", "the ones to try (default: those that suit the data)")
    command.add_argument("--goal", choices=("rating", "ranking"), help="by default rating, where there are ratings")
    command.add_argument("--seed", type=int, default=0)


def add_split(command: argparse.ArgumentParser) -> None:
    add_words(command, "--metrics", "METRIC", "such as rmse, ndcg@10, recall@20 or auc")
    command.add_argument(
        "--by", choices=("random", "time", "last", "users"), help="how to split (default: time, given times)"
    )
    command.add_argument("--test", metavar="SIZE|FILE", help="the share or rows to hold out (default: 0.2), or a file")
    command.add_argument(
        "--protocol", choices=("future", "next"), help="one list for each user (default), or one for each test row"
    )
    command.add_argument("--per-user", metavar="FILE", help="also write each user's scores to this table")
    add_candidates(command)


def add_candidates(command: argparse.ArgumentParser) -> None:
    """Which items are ranked where lists are judged."""
    add_allow_and_deny(command)
    add_include_seen(command)


def add_grid(command: argparse.ArgumentParser) -> None:
    add_words(command, "--grid", "NAME=VALUES", "try every combination of listed settings, such as reg=0.02,0.1")
    command.add_argument("--folds", type=int, metavar="K", help="cross-validate in this many folds")


def add_ray(command: argparse.ArgumentParser) -> None:
    command.add_argument("--ray", metavar="ADDRESS", help="work on this Ray cluster; `local` starts one")
    command.add_argument("--workers", type=int, metavar="N", help="with --ray: tasks at once (default: its CPUs)")
