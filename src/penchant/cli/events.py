"""`--events` in `update`, `forget` and the corrections."""

from argparse import Namespace
from contextlib import closing
from pathlib import Path
from typing import Any

from penchant.cli import inputs
from penchant.cli.output import note, save
from penchant.data.dataset import Dataset
from penchant.errors import SettingError, extra
from penchant.io.id_lists import ids_in_file
from penchant.io.replace import changing
from penchant.model.base import Model
from penchant.model.files import load


def _live(module: str) -> Any:
    return extra(f"penchant.serve.live.{module}", "serve")


def update_from_store(arguments: Namespace) -> None:
    if arguments.data:
        raise SettingError("Give DATA or --events, not both: rows that are in both would count twice.")
    inputs.refuse(arguments, tuple(inputs.reading_options(arguments)), "events are read as the training data was")
    output = arguments.output or arguments.model_file
    with closing(_live("store").EventStore(arguments.events)) as store, changing(output):
        model = load(arguments.model_file)
        counts = _live("intake").take_in(model, store)
        if tables := inputs.extras(arguments):
            model.update(**tables)
        if counts is None:
            return save(model, output) if tables or arguments.output else note("There are no new events.")
        done = ["Took in {events:,} events, with {new_users:,} new users and {new_items:,} new items."]
        done += ["Skipped {skipped:,} that it had already."] * bool(counts["skipped"])
        done += ["Dropped {dropped:,} whose type or value does not suit this model."] * bool(counts["dropped"])
        done += ["Forgot {forgotten:,} users."] * bool(counts["forgotten"])
        done += ["Made {corrections:,} corrections."] * bool(counts["corrections"])
        done += ["Passed over {refused:,} that would leave the model nothing."] * bool(counts["refused"])
        return save(model, output, " ".join(done).format(**counts))


def names_store(arguments: Namespace, is_marked: bool) -> bool:
    if arguments.events is None and is_marked:
        raise SettingError(
            "This model takes events from a store, which would undo this. Name it with --events STORE, or give "
            "--events none if it is gone."
        )
    return arguments.events not in (None, "none")


def correct_through_store(arguments: Namespace, model: Model, verb: str, named: list[Any]) -> None:
    """The model takes in all that is waiting, with the correction last."""
    with closing(_live("store").EventStore(arguments.events)) as store:
        store.append([list(_live("corrections").records_of(model.snapshot.dataset, verb, named))])
        if (counts := _live("intake").take_in(model, store)) and counts["refused"]:
            note("Passed over {refused:,} corrections that would leave the model nothing.".format(**counts))


def erase_in_store(arguments: Namespace, data: Dataset, is_marked: bool, users: Any) -> str:
    """What it did, as a sentence."""
    if not names_store(arguments, is_marked):
        return ""
    users = ids_in_file(users, data.users, "user").tolist() if isinstance(users, Path) else users
    with closing(_live("store").EventStore(arguments.events)) as store:
        return f" Erased {_live('intake').erase(data, store, users):,} events in the store."
