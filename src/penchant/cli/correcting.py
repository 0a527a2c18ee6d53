"""The commands that correct a saved model."""

from argparse import Namespace
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from penchant.cli import inputs
from penchant.cli.output import save, show
from penchant.data.dataset import Dataset
from penchant.errors import SettingError
from penchant.io.id_lists import names_a_file
from penchant.io.replace import changing
from penchant.model.base import Model
from penchant.model.files import load


def remove(arguments: Namespace) -> None:
    _correct(arguments, Model.remove, _pairs)


def dismiss(arguments: Namespace) -> None:
    _correct(arguments, Model.dismiss, _pairs)


def dismissals(arguments: Namespace) -> None:
    show([load(arguments.model_file).dismissals(frame="arrow")], arguments.output, arguments.model_file)


def remove_items(arguments: Namespace) -> None:
    _correct(arguments, Model.remove_items, lambda arguments, data: inputs.id_list(arguments.ids, data.items))


def merge_items(arguments: Namespace) -> None:
    _correct(arguments, Model.merge_items, _merges)


def _correct(
    arguments: Namespace, verb: Callable[[Model, Any], Model], named: Callable[[Namespace, Dataset], Any]
) -> None:
    with changing(target := arguments.output or arguments.model_file):
        model = load(arguments.model_file)
        before = _counts(model.snapshot.dataset)
        after = _counts(verb(model, named(arguments, model.snapshot.dataset)).snapshot.dataset)
        moves = [f"{name} from {before[name]:,} to {count:,}" for name, count in after.items() if count != before[name]]
        save(model, target, f"Changed the model's {', '.join(moves)}." if moves else "No count of the model changed.")


def _counts(data: Dataset) -> dict[str, int]:
    dismissed = data.dismissals.pairs.size if data.dismissals else 0
    return {"rows": data.n_rows, "users": data.n_users, "items": data.n_items, "dismissals": dismissed}


def _pairs(arguments: Namespace, data: Dataset) -> Any:
    if arguments.pairs and not (arguments.user or arguments.item):
        return arguments.pairs
    if arguments.pairs or not (arguments.user and arguments.item):
        raise SettingError("Name the pairs with both --user and --item, or else in a file.")
    users, items = inputs.askers(arguments.user, data.users, "user"), inputs.askers(arguments.item, data.items, "item")
    return list(product(users or (), items or ()))


def _merges(arguments: Namespace, data: Dataset) -> Any:
    words = arguments.pairs
    if len(words) == 1 and names_a_file(words[0], data.items):
        return Path(words[0])
    if odd := [word for word in words if word.count("=") != 1]:
        raise SettingError(f"Write each merge as OLD=NEW, not {odd[0]!r}; or give a file with the columns old and new.")
    return [word.split("=") for word in words]
