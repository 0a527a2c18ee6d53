"""The commands that correct a saved model."""

from argparse import Namespace
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import Any

from penchant.cli import inputs
from penchant.cli.events import correct_through_store, names_store
from penchant.cli.output import save, show
from penchant.data.dataset import Dataset
from penchant.errors import SettingError
from penchant.io.corrections import read_merges, read_pairs_like
from penchant.io.id_lists import ids_in_file, names_a_file
from penchant.io.replace import changing
from penchant.model.files import load


def remove(arguments: Namespace) -> None:
    _correct(arguments, "remove", _pairs)


def dismiss(arguments: Namespace) -> None:
    _correct(arguments, "dismiss", _pairs)


def dismissals(arguments: Namespace) -> None:
    show([load(arguments.model_file).dismissals(frame="arrow")], arguments.output, arguments.model_file)


def remove_items(arguments: Namespace) -> None:
    _correct(arguments, "remove_items", lambda arguments, data: inputs.id_list(arguments.ids, data.items))


def merge_items(arguments: Namespace) -> None:
    _correct(arguments, "merge_items", _merges)


def _correct(arguments: Namespace, verb: str, given: Callable[[Namespace, Dataset], Any]) -> None:
    with changing(target := arguments.output or arguments.model_file):
        model = load(arguments.model_file)
        before, named = _counts(model.snapshot.dataset), given(arguments, model.snapshot.dataset)
        if names_store(arguments, model.snapshot.metadata.event_mark is not None):
            correct_through_store(arguments, model, verb, _listed(verb, named, model.snapshot.dataset))
        else:
            getattr(model, verb)(named)
        after = _counts(model.snapshot.dataset)
        moves = [f"{name} from {before[name]:,} to {count:,}" for name, count in after.items() if count != before[name]]
        save(model, target, f"Changed the model's {', '.join(moves)}." if moves else "No count of the model changed.")


def _listed(verb: str, named: Any, data: Dataset) -> list[Any]:
    """The items or the pairs themselves, also of a file."""
    if verb == "remove_items":
        return ids_in_file(named, data.items, "item").tolist() if isinstance(named, Path) else named
    columns = read_merges(named) if verb == "merge_items" else read_pairs_like(data, named)
    return list(zip(*(ids.listed(codes) for ids, codes in columns), strict=True))


def _counts(data: Dataset) -> dict[str, int]:
    dismissed = data.dismissals.pairs.size if data.dismissals else 0
    return {"rows": data.n_rows, "users": data.n_users, "items": data.n_items, "dismissals": dismissed}


def _pairs(arguments: Namespace, data: Dataset) -> Any:
    if arguments.pairs and not (arguments.user or arguments.item):
        return arguments.pairs
    if arguments.pairs or not (arguments.user and arguments.item):
        raise SettingError("Name the pairs with both --user and --item, or else in a file.")
    users, items = (
        inputs.requested_ids(arguments.user, data.users, "user"),
        inputs.requested_ids(arguments.item, data.items, "item"),
    )
    return list(product(users or (), items or ()))


def _merges(arguments: Namespace, data: Dataset) -> Any:
    words = arguments.pairs
    if len(words) == 1 and names_a_file(words[0], data.items):
        return Path(words[0])
    if odd := [word for word in words if word.count("=") != 1]:
        raise SettingError(f"Write each merge as OLD=NEW, not {odd[0]!r}; or give a file with the columns old and new.")
    return [word.split("=") for word in words]
