"""From parsed flags to the objects that the library takes."""

import inspect
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from penchant.cli.flags import PAPER_ENDINGS, with_flags
from penchant.cli.output import note
from penchant.cli.rules import kinds
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import DataError, SettingError, check_choice, extra
from penchant.io.id_lists import ids_in_file, names_a_file
from penchant.io.keyed import item_table, user_table
from penchant.io.later_rows import read_test_rows
from penchant.io.locations import expand, is_pipe
from penchant.io.read import read
from penchant.io.replace import check_writable, user_path
from penchant.io.write import table_format
from penchant.model.base import Model
from penchant.model.registry import model_named
from penchant.store.file import check_replaceable, is_model_file
from penchant.training.gather import check_takes_attributes

_INPUTS = (
    "data", "files", "pairs", "model_file", "items", "validation", "implicit", "test", "allow", "deny",
    "user_features", "item_features", "checkpoint", "study", "lists", "train",
)  # fmt: skip
_IDS_OR_FILES = ("ids", "user", "item")
_WRITE_MODELS = ("train", "tune", "auto", "update", "forget", "remove", "dismiss", "remove-items", "merge-items")
_LIBFM_ENDINGS = (".libfm", ".libsvm", ".svm", ".svmlight")


def _given(arguments: Namespace, function: Any) -> dict[str, Any]:
    """The flags that were given among `function`'s keywords."""
    names = inspect.signature(function).parameters
    return {name: value for name, value in vars(arguments).items() if name in names and value is not None}


def reading_options(arguments: Namespace) -> dict[str, Any]:
    options = _given(arguments, read)
    options |= {role: False for role in ("user", "value", "time") if options.get(role, "").lower() == "none"}
    options |= {name: False for name in ("missing_user", "missing_item") if options.get(name) == ["no"]}
    return options | {name: parse(options[name]) for name, parse in _PARSERS.items() if name in options}


def rows(source: Any, arguments: Namespace) -> Interactions:
    return read(source, **reading_options(arguments))


def test_rows(model: Model, source: Any, arguments: Namespace) -> Interactions:
    """As its training rows were read, unless a flag says otherwise."""
    return filtered(read_test_rows(model.snapshot.dataset, source, **reading_options(arguments)), arguments)


def training_rows(files: list[str], arguments: Namespace) -> Interactions:
    if files[0].lower().endswith(_LIBFM_ENDINGS):
        raise DataError(
            f"{files[0]} has features and no ids, so it makes no recommender. Use `penchant fm TRAIN TEST`."
        )
    data = filtered(rows(files, arguments), arguments)
    note(summary(data))
    return data


def summary(data: Interactions) -> str:
    return with_flags(repr(data))


def names_data(word: str) -> bool:
    """Rather than a model, whole or damaged. A pipe is not looked into, which would use it up."""
    return is_pipe(word) or not (word.endswith(".penchant") or is_model_file(word))


def extras(arguments: Namespace) -> dict[str, Any]:
    """The tables that go with the rows, as `fit` takes them."""
    given = vars(arguments) | {"titles": getattr(arguments, "items", None)}
    tables = {name: given[name] for name in ("implicit", "user_features", "item_features", "titles") if given.get(name)}
    for side, make in (("user", user_table), ("item", item_table)):
        if words := given.get(f"{side}_table"):
            if not (names := tables.keys() & {f"{side}_features", *["titles"] * (side == "item")}):
                raise SettingError(f"--{side}-table does nothing here: no table of {side}s is given.")
            tables |= {name: make(tables[name], **_table_options(words, make)) for name in names}
    return tables | ({"kinds": kinds(words)} if (words := given.get("kinds")) else {})


def _table_options(words: list[str], make: Any) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, _, value in (word.partition("=") for word in words):
        check_choice("option of a table", name, tuple(inspect.signature(make).parameters)[1:])
        if name == "header":
            check_choice("answer for header", value, ("yes", "no"))
        options[name] = value == "yes" if name == "header" else "\t" if (name, value) == ("separator", "tab") else value
    return options


def refuse(arguments: Namespace, names: tuple[str, ...], why: str) -> None:
    """A flag that would do nothing is a mistake."""
    if given := [name for name in names if getattr(arguments, name) is not None]:
        raise SettingError(f"--{given[0].replace('_', '-')} does nothing here: {why}.")


def attributes_and_context(arguments: Namespace) -> dict[str, Any]:
    def named(flag: str) -> dict[str, str] | None:
        pairs = [word.partition("=") for word in getattr(arguments, flag) or ()]
        if not all(equals for _, equals, _ in pairs):
            raise SettingError(f"Write --{flag} as NAME=VALUE, such as city=Oslo.")
        return {name: value for name, _, value in pairs} or None

    return {flag: named(flag) for flag in ("attributes", "context")}


@contextmanager
def cluster(arguments: Namespace) -> Iterator[Any]:
    module = extra("penchant.cluster", "cluster")
    with module.connected(arguments.ray):
        yield module


@contextmanager
def executor(arguments: Namespace) -> Iterator[Any]:
    if arguments.ray:
        with cluster(arguments) as module:
            yield module.executor(arguments.workers)
    else:
        yield None


def cluster_fit(model: Model, arguments: Namespace) -> Callable[[], object]:
    local = _given(arguments, Interactions.filter) | _given(arguments, Model.fit)
    if flags := sorted(set(local) - {"data"}):
        raise SettingError(f"--{flags[0].replace('_', '-')} works on one machine only. Leave it or --ray out.")

    def fit() -> None:
        with cluster(arguments) as module:
            options = reading_options(arguments) | extras(arguments)
            module.fit(model, arguments.data, arguments.workers, beside=arguments.output, **options)

    return fit


def listed(words: list[str]) -> list[str]:
    """Values given as several words, or as one with commas."""
    return [part for word in words for part in word.split(",") if part]


def _weights(words: list[str]) -> dict[str, Any]:
    pairs = [word.rpartition("=") for word in listed(words)]
    if not all(equals and not isinstance(number_or_text(weight), str) for _, equals, weight in pairs):
        raise SettingError(f"Write --weights like view=1 cart=3 buy=10, not {' '.join(words)}.")
    return {name: float(weight) for name, _, weight in pairs}


def filtered(data: Interactions, arguments: Namespace) -> Interactions:
    limits = _given(arguments, Interactions.filter)
    limits |= {name: number_or_text(limits[name]) for name in ("since", "before") if name in limits}
    return data.filter(**limits) if limits else data


def number_or_text(text: str) -> int | float | str:
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text[:-1]) / 100 if text.endswith("%") else kind(text)
    return text


_PARSERS: dict[str, Any] = {"weights": _weights, "seen": listed, "context": listed, "half_life": number_or_text}


def settings(arguments: Namespace) -> dict[str, str]:
    prefixed = {name.partition("setting."): text for name, text in vars(arguments).items() if text is not None}
    return {name: text for (_, _, name), text in prefixed.items() if name}


def untrained_model(arguments: Namespace) -> Model:
    model = model_named(arguments.model or arguments.default_model)
    check_takes_attributes(model(), bool(arguments.context))
    return model(**{name: model.declared(name).parsed(name, text) for name, text in settings(arguments).items()})


def id_list(words: list[str] | None, known: Ids) -> list[str] | Path | None:
    """The ids themselves, which commas may also separate, or the file that one word names."""
    if words is None:
        return None
    if files := [word for word in words if names_a_file(word, known)]:
        if len(words) > 1:
            raise SettingError(f"Give ids or one file, not {files[0]} among others.")
        return Path(files[0])
    return ids(words, known)


def requested_ids(words: list[str] | None, known: Ids, side: str) -> list[Any] | None:
    """The users or items that are named, or that a file lists."""
    named = id_list(words, known)
    return ids_in_file(named, known, side).tolist() if isinstance(named, Path) else named


def ids(words: list[str], known: Ids) -> list[str]:
    return [part for word in words for part in ([word] if known.find(word) >= 0 else listed([word]))]


def check_output(arguments: Namespace) -> None:
    """Before any work: the output can be written, and would not replace a file that the command reads."""
    if getattr(arguments, "workers", None) and not getattr(arguments, "ray", True):
        advice = "On one machine, use --threads." if hasattr(arguments, "threads") else "Leave it out."
        raise SettingError(f"--workers goes with --ray. {advice}")
    if getattr(arguments, "per_user", None):
        _check_target(arguments.per_user, arguments)
    if arguments.output is not None and not (arguments.command == "recommend" and arguments.ray):
        _check_target(arguments.output, arguments)


def _check_target(path: str, arguments: Namespace) -> None:
    check_writable(path)
    for_paper = arguments.command == "compare" and path == arguments.output and path.lower().endswith(PAPER_ENDINGS)
    if arguments.command not in _WRITE_MODELS and not for_paper:
        table_format(path)
    output = user_path(path)
    for name in (*_INPUTS, *_IDS_OR_FILES):
        words = getattr(arguments, name, None) or []
        if name == "model_file" and arguments.command in _WRITE_MODELS:
            continue
        for word in [words] if isinstance(words, str) else words:
            with suppress(DataError, OSError):
                if any(map(output.samefile, expand(word) if name in _INPUTS else [user_path(word)])):
                    raise SettingError(f"{output} is an input, and would be replaced. Choose another name for -o.")
    if arguments.command in _WRITE_MODELS:
        check_replaceable(path)


def history(words: list[str] | None, known: Ids) -> list[str] | dict[str, float | None] | None:
    """ITEM=VALUE gives a value, unless the whole word is an item's id."""
    words = words and ids(words, known)
    if words is None or all("=" not in word or known.find(word) >= 0 for word in words):
        return words
    values: dict[str, float | None] = {}
    for word in words:
        item, equals, text = word.rpartition("=")
        value = number_or_text(text)
        if not equals or known.find(word) >= 0 or (isinstance(value, str) and known.find(item) < 0):
            values[word] = None
        elif isinstance(value, str):
            raise DataError(f"In the history, {text!r} is not a number for item {item!r}.")
        else:
            values[item] = value
    return values
