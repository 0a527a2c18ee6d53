"""What is known beyond who rated what: users' and items' attributes, and the rows in order with their context."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from penchant.data.attributes import Attributes, read_features
from penchant.data.encoding import Encoder
from penchant.data.ids import Ids
from penchant.data.interactions import Interactions
from penchant.errors import DataError
from penchant.linalg.csr import CSR, indptr_of
from penchant.runtime.jit import Ints, Longs
from penchant.store.arrays import Arrays, Named, nested, pack_csr

Table = tuple[Ids, Attributes]
Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")


@dataclass(frozen=True, eq=False)
class Encoded:
    encoder: Encoder
    rows: CSR

    @classmethod
    def of(cls, table: Table | None, everyone: Ids) -> Self:
        encoder = Encoder.learned(table[1] if table else {}, calendar=False)
        if encoder.fields and not any(field.levels for field in encoder.fields):
            raise DataError(f"No two rows share a value in {', '.join(encoder.columns)}, so nothing can be learned.")
        return cls(encoder, CSR.empty(0, encoder.width)).revised(np.full(len(everyone), -1), table, everyone)

    def revised(self, sources: Ints, table: Table | None, everyone: Ids) -> Self:
        """A row for each of `everyone`: from `table`, else the row here that `sources` names, else not known."""
        parts = [self.rows, self.encoder.encode({}, 1, "")]
        sources = np.where(sources < 0, len(self.rows), sources)
        if table:
            ids, attributes = table
            places, columns = everyone.find_all(ids), self.encoder.matched(attributes, "the features")
            given = np.array([field.column in columns for field in self.encoder.fields], np.bool_)
            new = self.encoder.encode(columns, len(ids), "the features")
            parts.append(self.encoder.overlaid(CSR.stacked(parts).take(sources[places]), new, given))
            sources[places] = len(self.rows) + 1 + np.arange(len(ids))
        return replace(self, rows=CSR.stacked(parts).take(sources))


@dataclass(frozen=True, eq=False)
class Features:
    user: Encoded
    item: Encoded
    context: Encoded
    """A row for each entry of `events`."""
    events: CSR
    """Each user's rows in the order of time, repeats included. Empty unless the model needs them."""

    @classmethod
    def of(cls, rows: Interactions, tables: dict[str, Table], ordered: bool) -> Self:
        encoder = Encoder.learned(rows.context, calendar=True)
        sides = Encoded.of(tables.get("user"), rows.users), Encoded.of(tables.get("item"), rows.items)
        empty = cls(*sides, Encoded(encoder, CSR.empty(0, encoder.width)), CSR.empty(rows.n_users, rows.n_items))
        return empty.followed_by(rows, rows.context) if ordered or rows.context else empty

    def followed_by(self, rows: Interactions, context: Attributes) -> Self:
        """With these rows as each user's latest events."""
        order, events, encoder = rows.in_order(), self.events, self.context.encoder
        values = np.ones(len(rows), np.float32) if rows.values is None else rows.values
        users = np.concatenate([events.row_indices(), rows.user_index[order]])
        grouped = np.argsort(users, kind="stable")
        contexts = CSR.stacked([self.context.rows, encoder.encode(context, len(rows), "context").take(order)])
        return replace(
            self,
            context=Encoded(encoder, contexts.take(grouped)),
            events=CSR(
                indptr_of(np.bincount(users, minlength=len(events))),
                np.concatenate([events.indices, rows.item_index[order]])[grouped],
                np.concatenate([events.data, values[order]])[grouped],
                events.width,
            ),
        )

    def moved(self, sources: dict[str, Ints], item_places: Ints, ids: dict[str, Ids], tables: dict[str, Table]) -> Self:
        """For other ids. `sources` has, for each side, each id's index here or -1."""
        events, kept = self.events.take(sources["user"]), self.events.entries(sources["user"][sources["user"] >= 0])
        return type(self)(
            *(getattr(self, side).revised(sources[side], tables.get(side), ids[side]) for side in SIDES),
            context=replace(self.context, rows=self.context.rows.take(kept)),
            events=CSR(events.indptr, item_places[events.indices], events.data, len(ids["item"])),
        )  # type: ignore[misc]

    def last_items(self) -> Longs:
        """Each user's, or -1."""
        return np.where(self.events.lengths() > 0, np.append(self.events.indices, -1)[self.events.indptr[1:] - 1], -1)

    def packed(self) -> Named:
        arrays = nested("events", pack_csr(self.events))
        for name in (*SIDES, "context"):
            encoded = getattr(self, name)
            arrays |= nested(name, pack_csr(encoded.rows) | {"encoder": np.frombuffer(encoded.encoder.to_json(), "u1")})
        return nested("features", arrays)

    @classmethod
    def unpacked(cls, arrays: Arrays, n_users: int, n_items: int) -> Self:
        def encoded(name: str, count: int) -> Encoded:
            try:
                encoder = Encoder.from_json(arrays.get(f"features/{name}/encoder", None, dtype=np.uint8).tobytes())
            except ValueError, TypeError, RecursionError:
                raise arrays.damaged(f"features/{name}") from None
            return Encoded(encoder, arrays.rows(f"features/{name}", count, encoder.width))

        events = arrays.rows("features/events", n_users, n_items)
        return cls(encoded("user", n_users), encoded("item", n_items), encoded("context", events.size), events)


def read_tables(
    sources: dict[str, Any], known: dict[str, Ids], must_match: bool
) -> tuple[dict[str, Table], dict[str, Ids]]:
    """Each side's table of attributes, where one is given; and `known` together with the ids in those."""
    tables: dict[str, Table] = {
        side: read_features(source, side, known[side], must_match)
        for side, source in sources.items()
        if source is not None
    }
    return tables, known | {side: known[side].union(ids)[0] for side, (ids, _) in tables.items()}
