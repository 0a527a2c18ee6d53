"""Allow and deny lists as callers give them: one list for everyone, or one for each user."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from penchant.data.ids import Ids, canonical
from penchant.data.interactions import Interactions
from penchant.data.roles import has_role, is_known_name
from penchant.errors import DataError
from penchant.io.files import held
from penchant.io.read import read_pairs
from penchant.io.sources import Source
from penchant.io.text_files import TextOptions
from penchant.linalg.csr import CSR, binary_csr
from penchant.runtime.jit import Flags, Ints

_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".gz", ".parquet", ".xlsx", ".json", ".jsonl")
_ONE_CELL_A_LINE = TextOptions(separator="\x1f", header=False)


def read_id_list(
    listed: Any, keys: Ids, catalogue: Ids, what: str, pair: tuple[str, str], must_match: bool = False
) -> Flags | CSR:
    """Which of `catalogue` is listed: flags that hold for all, or a row for each of `keys`.

    `pair` names the two columns of a table with a list for each key. Unknown ids are passed over, but if they
    `must_match`, a list of nothing else is refused.
    """
    owners, members = _listed(listed, keys, catalogue, what, pair)
    if must_match:
        require_known(members, str(listed) if isinstance(listed, os.PathLike) else what)
    return flags_at(members, catalogue) if owners is None else binary_csr(owners, members, (len(keys), len(catalogue)))


def require_known(indices: Ints, what: str) -> None:
    if len(indices) and indices.max() < 0:
        raise DataError(f"No id in {what} is known to the model, so it would do nothing. Check how they are spelled.")


def _listed(listed: Any, keys: Ids, catalogue: Ids, what: str, pair: tuple[str, str]) -> tuple[Ints | None, Ints]:
    """The key of each entry, unless the list holds for all; and its member of the catalogue."""
    if isinstance(listed, str) and names_a_file(listed, catalogue):
        listed = Path(listed)
    is_table = isinstance(listed, os.PathLike) or hasattr(listed, "columns") or hasattr(listed, "tocoo")
    if is_table or (isinstance(listed, Mapping) and set(listed) == set(pair)):
        return _from_table(listed, keys, catalogue, pair)
    if isinstance(listed, Mapping):
        lists = [
            [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids) for ids in listed.values()
        ]
        owners = np.repeat(keys.find_each(list(listed), what), [len(ids) for ids in lists])
        return owners, catalogue.find_each([name for ids in lists for name in ids], what)
    if isinstance(listed, Interactions):
        (owners_ids, owners), (ids, codes) = read_pairs(listed)
        return keys.find_all(owners_ids)[owners], catalogue.find_all(ids)[codes]
    return None, catalogue.find_each(listed, what)


def flagged(listed: Any, known: Ids, side: str) -> Flags:
    """Which of `known` are among some ids, or in a file or frame of them."""
    found = read_id_list(listed, Ids(np.empty(0, np.int64)), known, f"{side}s", _pair_of(side))
    if isinstance(found, CSR):
        raise _not_one_list(side)
    return found


def ids_in_file(path: Path, known: Ids, side: str) -> NDArray[Any]:
    """In the file's order, whether they are `known` or not."""
    if _is_blank(path):
        return np.empty(0, np.int64)
    table = _opened(source := held(path), _pair_of(side))
    if _holds_pairs(table):
        raise _not_one_list(side)
    ids, codes = _one_list(source, table, known, _pair_of(side))
    names = ids.values[codes]
    has_header = ids.is_text and not known.is_text and len(names) > 1 and isinstance(canonical(names[0]), str)
    return names[int(has_header and isinstance(canonical(names[1]), int)) :]


def _pair_of(side: str) -> tuple[str, str]:
    return "item" if side == "user" else "user", side


def _not_one_list(side: str) -> DataError:
    return DataError(f"Give a list of {side}s, or a file with one a row.")


def names_a_file(word: str, known: Ids) -> bool:
    """Also where the file is missing, since a mistyped one must not pass for an unknown id."""
    return known.find(word) < 0 and (word.lower().endswith(_FILE_ENDINGS) or os.path.isfile(word))  # noqa: PTH113


def _from_table(source: Any, keys: Ids, catalogue: Ids, pair: tuple[str, str]) -> tuple[Ints | None, Ints]:
    if isinstance(source, os.PathLike) and _is_blank(Path(source)):
        return None, np.empty(0, np.int32)
    key, member = pair
    table = _opened(source := held(source), pair)
    if not _holds_pairs(table):
        ids = _one_list(source, table, catalogue, pair)[0]
        only_header = len(ids) == 1 and ids.is_text and is_known_name(ids.values[0])
        return None, (found := catalogue.find_all(ids))[(found >= 0) | (not only_header)]
    sides = {}
    for (role, column), known in zip(table.columns().items(), (catalogue, keys), strict=True):
        ids, codes = Ids.encode(column)
        sides[role] = known.find_all(ids)[codes]
    return sides[key], sides[member]


def _opened(source: Any, pair: tuple[str, str]) -> Source:
    return Source(source, dict.fromkeys(reversed(pair)), TextOptions())


def _holds_pairs(table: Source) -> bool:
    return table.named and len(table.roles) == 2


def _one_list(source: Any, table: Source, catalogue: Ids, pair: tuple[str, str]) -> tuple[Ids, Ints]:
    """The distinct ids of a table that has one a row, and each row's index among them."""
    key, member = pair
    is_id = table.separator and catalogue.find(table.separator.join(table.names)) >= 0  # such as "item 7"
    if table.separator and (is_id or not (table.named and any(map(is_known_name, table.names)))):
        table = Source(source, {member: 0}, _ONE_CELL_A_LINE)
    elif len(table.names) == 1:
        table = Source(source, {member: 0}, TextOptions())
    elif table.named and key not in table.roles:
        # An id is surer than a title, which is the item's role only for want of anything better.
        by_id = member not in table.roles or has_role(table.roles[member], "title")
        table = (
            Source(source, {member: "id"}, TextOptions()) if by_id and "id" in map(str.lower, table.names) else table
        )
    if set(table.roles) != {member}:
        raise _needs_header(table.label, pair)
    ids, codes = Ids.encode(table.columns()[member])
    if len(table.names) > 1 and len(ids) < len(codes):  # Repeats suggest a list for each of someone.
        raise _needs_header(table.label, pair)
    has_separators = ids.is_text and any(set(name) & set(",;\t| ") for name in ids.values[:100])
    if has_separators and (catalogue.find_all(ids) < 0).all():
        raise _needs_header(table.label, pair)
    return ids, codes


def _is_blank(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < 100 and not path.read_bytes().strip()


def _needs_header(label: str, pair: tuple[str, str]) -> DataError:
    return DataError(f"{label} should hold one id a row, or the header {','.join(pair)} and then pairs.")


def flags_at(indices: Ints, catalogue: Ids) -> Flags:
    flags = np.zeros(len(catalogue), np.bool_)
    flags[indices[indices >= 0]] = True
    return flags
