"""The flags for attributes and rules, and how their words become what the library takes."""

import argparse
import re
from argparse import Namespace
from typing import Any

from penchant.cli.flags import add_words
from penchant.errors import SettingError

_OPERATORS = {"=": "in", "!=": "not", "<=": "max", ">=": "min", "<": "below", ">": "above"}
_condition = re.compile(r"(?s)([^=<>]+?)(!=|<=|>=|=|<|>)(?![=<>])(.*)").fullmatch
FLAGS = ("where", "max_per", "boost", "diversity", "explore", "explore_seed")


def add_rules(command: argparse.ArgumentParser, reranks: bool = True, shows: bool = True) -> None:
    group: Any = command.add_argument_group("rules, for a model with --item-features")
    add_words(group, "--where", "CONDITION", "such as brand=acme, 'genre=Comedy|Drama', 'price<=50' or 'size!=XL'")
    add_words(group, "--max-per", "COLUMN=N", "the most items with one value, such as brand=2")
    if shows:
        group.add_argument("--columns", nargs="*", action="extend", metavar="COLUMN", help="attributes to show, or all")
    if reranks:
        add_words(group, "--boost", "ITEM=X", "divide an item's place by X; or those of many, as brand=acme=2")
        group.add_argument("--diversity", type=float, metavar="SHARE", help="from 0 to 1: prefer items that differ")
        group.add_argument("--explore", type=float, metavar="SHARE", help="of each list, to draw by lot")
    if reranks and shows:
        group.add_argument("--seed", dest="explore_seed", type=int, metavar="N", help="another one draws other items")


def rules(arguments: Namespace) -> dict[str, Any]:
    given = {name: value for name in FLAGS if (value := getattr(arguments, name, None)) is not None}
    parsers = {"where": _where, "max_per": _max_per, "boost": _boost}
    parsed = {name: parsers[name](value) if name in parsers else value for name, value in given.items()}
    return {name.removeprefix("explore_"): value for name, value in parsed.items()}


def shown(arguments: Namespace) -> dict[str, Any]:
    words = arguments.columns
    return {} if words is None else {"columns": [name for word in words for name in word.split(",")] or True}


def kinds(words: list[str]) -> dict[str, str]:
    return dict(_pair(word, "--kinds like size=category") for word in words)


def _pair(word: str, form: str) -> tuple[str, str]:
    name, equals, value = word.rpartition("=")
    if not (name and equals):
        raise SettingError(f"Write {form}, not {word}.")
    return name, value


def _where(words: list[str]) -> dict[str, Any]:
    where: dict[str, dict[str, Any]] = {}
    for word in words:
        if not (found := _condition(word)):
            raise SettingError(
                f"Write --where like brand=acme or 'price<=50', with {' '.join(_OPERATORS)}; not {word}."
            )
        name, operator, text = found[1].strip(), _OPERATORS[found[2]], found[3].strip()
        if operator in (own := where.setdefault(name, {})):
            raise SettingError(f"--where has {name}{found[2]} twice. For either of two values write '{name}=a|b'.")
        own[operator] = [value or None for value in text.split("|")] if operator in ("in", "not") else text
    return where


def _max_per(words: list[str]) -> dict[str, Any]:
    pairs = (_pair(word, "--max-per like brand=2") for word in words)
    return {name: int(count) if count.isdecimal() else count for name, count in pairs}


def _boost(words: list[str]) -> dict[str, Any]:
    boost: dict[str, Any] = {}
    for word in words:
        key, text = _pair(word, "--boost like sku-1=2 or brand=acme=2")
        try:
            factor = float(text)
        except ValueError:
            raise SettingError(f"In --boost {word}, {text!r} is not a number.") from None
        column, equals, value = key.partition("=")
        by_value = bool(equals and value.strip("="))  # An id in Base64 may end in some.
        if (name := column if by_value else key) in boost and isinstance(boost[name], dict) != by_value:
            raise SettingError(f"--boost takes {name!r} for an item and for a column. Give it as one of them.")
        boost[name] = boost.get(name, {}) | {value: factor} if by_value else factor
    return boost
