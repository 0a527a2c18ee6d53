"""Saving a model, and opening it again."""

from typing import TYPE_CHECKING, Any

import msgspec

from penchant.errors import ModelFileError, WriteError
from penchant.io.replace import StrPath
from penchant.model.learner import Learner
from penchant.model.registry import find_model, is_built_in
from penchant.store.arrays import FileArrays
from penchant.store.file import open_model_file, write_model_file
from penchant.store.layout import Description, packed, unpacked
from penchant.store.shards import ShardedCSR
from penchant.store.snapshot import Snapshot

if TYPE_CHECKING:
    from penchant.model.base import Model


def save(path: StrPath, model: Learner, snapshot: Snapshot) -> None:
    for part in model.parts():
        kind = type(part)
        if find_model(getattr(kind, "name", "")) is not kind:
            raise WriteError(
                f"Cannot write {path}: {kind.__name__} would not load as itself. Give its class a `name` that no "
                "other model has."
            )
    description, arrays = packed(model.name, snapshot)
    pairs = snapshot.dataset.histories, snapshot.dataset.seen_pairs
    shards = [file for one in pairs if isinstance(one, ShardedCSR) for file in one.paths]
    write_model_file(path, msgspec.to_builtins(description), arrays, shards)


def load(path: StrPath, *, mmap: bool = False) -> Model:
    """Open a saved model.

    Args:
        path: a file that `save` or a command wrote, in this release or an earlier one.
        mmap: map the file into memory instead of reading it. That is quicker, and processes share one copy, but the
            file must then be replaced only by renaming, as `save` does, and never be written over.
    """
    version, found, arrays = open_model_file(path, mmap)
    try:
        if version == 1:
            from penchant.store.migrations import from_format_1

            found, arrays = from_format_1(found, arrays)
        return _restored(msgspec.convert(found, Description), arrays)
    except KeyError, TypeError, ValueError, IndexError, AttributeError, msgspec.ValidationError:
        raise arrays.damaged("description") from None


def _restored(description: Description, arrays: FileArrays) -> Any:
    if (kind := find_model(description.model)) is None:
        raise ModelFileError(
            f"{arrays.file} holds a {description.model!r} model. Install the package that has it, or a newer Penchant."
        )
    model, resolved = kind(**description.metadata.params), kind(**description.resolved)
    for part in resolved.parts():  # Our own models fill in every setting, so a gap is damage.
        left_out = {name for name, value in part.get_params().items() if value is None}
        arrays.ensure(left_out <= set(Learner.settings) or not is_built_in(part.name), "description")
    arrays.ensure(description.metadata.goal == resolved.goal_for(description.scale), "description")
    return model.adopt(unpacked(description, arrays, resolved))
