"""The event store: a numbered log in SQLite or PostgreSQL. See docs/live-events.md.

A writer first locks the one row that holds the last number. Records therefore become visible in the order of their
numbers, which a sequence would not ensure, and a reader needs to remember only how far it has come.
"""

import os
import re
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import uuid4

import sqlalchemy as sa
from sqlalchemy import BigInteger, Column, Double, Integer, LargeBinary, Text

from penchant.errors import PenchantError, SettingError, extra
from penchant.io.replace import changing, user_path

EVENT, FORGET, ERASED = "event", "forget", "erased"
"""The kinds of record. A `FORGET` has a user's pseudonym, and an `ERASED` event only its id, to recognise a retry."""
CORRECTIONS = MERGE_ITEMS, REMOVE_ITEMS, REMOVE, DISMISS = "merge_items", "remove_items", "remove", "dismiss"
"""More kinds, each named after the model's verb. A merge has its new item as the `event`."""

_FORMAT = 1
_CHUNK, _MOST_PARAMETERS = 20_000, 5000
_SECONDS_TO_WAIT = 30
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON", "wal_autocheckpoint=8000")
_POSTGRESQL = {"connect_timeout": 3, "tcp_user_timeout": 5000, "keepalives_idle": 5, "application_name": "penchant"}

_tables = sa.MetaData()
_store = sa.Table(
    "penchant_store", _tables,
    Column("format", Integer, primary_key=True, autoincrement=False), Column("id", Text, nullable=False),
    Column("last_number", BigInteger, nullable=False),
)  # fmt: skip
_records = sa.Table(
    "penchant_events", _tables,
    Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True, autoincrement=False),
    Column("kind", Text, nullable=False), Column("received", Double, nullable=False), Column("user_id", Text),
    Column("item_id", Text), Column("event", Text), Column("value", Double), Column("time", Double),
    Column("context", Text), Column("id_digest", LargeBinary),
)  # fmt: skip
_has_id = _records.c.id_digest.is_not(None)
sa.Index("penchant_event_ids", _records.c.id_digest, unique=True, sqlite_where=_has_id, postgresql_where=_has_id)


class Record(NamedTuple):
    """An event as it was sent. Each model works out its meaning, which retraining may change."""

    kind: str
    received: float
    user_id: str
    item_id: str = ""
    event: str | None = None
    value: float | None = None
    time: float | None = None
    context: str | None = None
    """A JSON object."""
    id_digest: bytes | None = None


class StoreError(PenchantError):
    """The store cannot be reached or used. The message holds no password, and nothing of any event."""


_last = sa.select(_store.c.id, _store.c.last_number)
_reserve = sa.update(_store).values(last_number=_store.c.last_number + sa.bindparam("count"))
_reserve = _reserve.returning(_store.c.last_number)
_known = sa.select(_records.c.id_digest).where(_records.c.id_digest.in_(sa.bindparam("ids", expanding=True)))
_between = (
    sa.select(*(_records.c[name] for name in Record._fields[:-1]))
    .where(_records.c.number > sa.bindparam("after"), _records.c.number <= sa.bindparam("until"))
    .where(_records.c.kind != ERASED)
    .order_by(_records.c.number)
)


def without_password(location: str) -> tuple[str, str | None]:
    """The location as it may be shown, and the password that was in it."""
    if "://" not in location and not location.startswith(("postgres:", "postgresql:")):
        return location, None
    try:
        url = sa.make_url(location)
    except sa.exc.ArgumentError, ValueError:
        url = None
    # An @ in a password would leave part of it in the host's name, which errors quote.
    if url is None or "@" in f"{url.host}{url.database if url.host else ''}":
        raise SettingError("--events is not a URL such as postgresql://user@host/name. Put a password in PGPASSWORD.")
    password = url.password or url.query.get("password")
    bare = sa.URL.create(url.drivername, url.username, None, url.host, url.port, url.database, url.query)
    return str(bare.difference_update_query(["password"])), password if isinstance(password, str) else None


def _engine(location: str, password: str | None, create: bool) -> sa.Engine:
    url = sa.make_url(location) if "://" in location else sa.URL.create("sqlite", database=location)
    if re.fullmatch(r"postgres(ql)?(\+psycopg)?", url.drivername):
        extra("psycopg", "postgres")
        defaults = {name: value for name, value in _POSTGRESQL.items() if name not in url.query}
        url = url.set("postgresql+psycopg", password=password)
        return sa.create_engine(url, connect_args=defaults, hide_parameters=True, pool_pre_ping=True)
    if url.drivername != "sqlite" or not url.database:
        raise SettingError(f"--events takes the path of an SQLite file or a postgresql:// URL, not {location!r}.")
    path = user_path(url.database).absolute()
    try:  # It holds what people did, and SQLite would let everyone read it.
        if not path.exists():
            os.close(os.open(path, os.O_RDWR | os.O_CREAT * create, 0o600))
    except OSError as error:
        raise StoreError(f"Cannot open the event store {location}: {error.strerror}.") from None
    engine = sa.create_engine(
        url.set(database=str(path)), connect_args={"timeout": _SECONDS_TO_WAIT}, hide_parameters=True
    )
    sa.event.listen(engine, "connect", lambda connection, _: [connection.execute(f"PRAGMA {one}") for one in _PRAGMAS])
    return engine


class EventStore:
    def __init__(self, location: str, create: bool = False) -> None:
        self.name, password = without_password(location)
        self._engine = _engine(self.name, password, create)
        self.is_local = self._engine.dialect.name == "sqlite"
        self._asking = threading.Lock()
        self._polling: sa.Connection | None = None
        # SQLite does not wait for others while it changes a new file's kind of journal.
        with self._failing(), changing(str(self._engine.url.database)) if self.is_local and create else nullcontext():
            self.id = self._opened(create)
        self._salt = bytes.fromhex(self.id)

    def _opened(self, create: bool) -> str:
        with self._engine.connect() as connection:
            if not sa.inspect(connection).has_table(_store.name):
                if not create:
                    raise StoreError(f"{self.name} is not an event store. `penchant serve --events` makes one.")
                # Servers that start together take turns, and a kill leaves all of it or nothing.
                connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_local else "SELECT pg_advisory_xact_lock(7)")
                _tables.create_all(connection)
                if not connection.execute(_last).first():
                    connection.execute(_store.insert().values(format=_FORMAT, id=uuid4().hex, last_number=0))
                connection.commit()
            found = connection.execute(sa.select(_store)).one()
        if found.format != _FORMAT:
            raise StoreError(f"The event store {self.name} has format {found.format}. Upgrade Penchant.")
        return str(found.id)

    @contextmanager
    def _failing(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
            raise StoreError(f"Cannot use the event store {self.name}: {cause}.") from None

    def digest(self, text: str) -> bytes:
        """What stands for an event's id, or for a forgotten user's, without showing it."""
        return blake2b(text.encode(), digest_size=16, salt=self._salt).digest()

    def last(self) -> int:
        """The highest number that has been acknowledged. It is asked before every answer, so it keeps a connection."""
        with self._asking, self._failing():
            try:
                found = self._ask()
            except sa.exc.DBAPIError:  # The database may have been restarted since.
                found = self._ask()
        if found.id != self.id:
            raise StoreError(f"{self.name} now holds another event store. Start the server again.")
        return int(found.last_number)

    def _ask(self) -> Any:
        connection, self._polling = self._polling, None
        connection = connection or self._engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        try:
            (found,) = connection.execute(_last).all()
        except BaseException:
            connection.close()
            raise
        self._polling = connection
        return found

    def read(self, after: int, until: int) -> Iterator[Sequence[Any]]:
        """Some records at a time, in order and without `id_digest`."""
        for start in range(after, until, _CHUNK):
            with self._failing(), self._engine.connect() as connection:
                rows = connection.execute(_between, {"after": start, "until": min(start + _CHUNK, until)}).all()
            yield rows

    def append(self, batches: Sequence[Sequence[Record]]) -> list[int]:
        """All of them durably or none. For each batch, how many were stored; the others have ids that it has had."""
        with self._failing(), self._engine.begin() as connection:
            total = sum(map(len, batches))
            last = connection.execute(_reserve, {"count": total}).scalar_one()
            ids = [record.id_digest for batch in batches for record in batch if record.id_digest]
            had: set[bytes | None] = set()
            for start in range(0, len(ids), _MOST_PARAMETERS):
                had.update(connection.execute(_known, {"ids": ids[start : start + _MOST_PARAMETERS]}).scalars())
            new, counts = list[Record](), []
            for batch in batches:
                before = len(new)
                for record in batch:
                    if record.id_digest is None or record.id_digest not in had:
                        had.add(record.id_digest)
                        new.append(record)
                counts.append(len(new) - before)
            if len(new) < total:
                connection.execute(_reserve, {"count": len(new) - total})
            self._insert(connection, last - total, new)
        return counts

    def _insert(self, connection: sa.Connection, after: int, records: Sequence[Record]) -> None:
        """The driver takes tuples three times as fast as SQLAlchemy takes dicts."""
        if records:
            marks = ", ".join(["?" if self.is_local else "%s"] * len(_records.c))
            rows = [(number, *record) for number, record in enumerate(records, after + 1)]
            connection.exec_driver_sql(f"INSERT INTO {_records.name} VALUES ({marks})", rows)

    def forget(self, users: Collection[str]) -> int:
        """Erase these users' events, and count them. A record tells every worker and `update` to forget them too."""
        names, erased = list(users), 0
        blank = {"kind": ERASED, "received": 0} | dict.fromkeys(Record._fields[2:-1])
        with self._failing():
            with self._engine.begin() as connection:
                last = connection.execute(_reserve, {"count": len(names)}).scalar_one()
                for start in range(0, len(names), _MOST_PARAMETERS):
                    theirs = _records.c.user_id.in_(names[start : start + _MOST_PARAMETERS]), _records.c.kind != FORGET
                    erased += connection.execute(sa.update(_records).where(*theirs).values(blank)).rowcount
                notes = [Record(FORGET, time.time(), self.digest(name).hex()) for name in names]
                self._insert(connection, last - len(names), notes)
            if self.is_local:
                with self._engine.connect() as connection:  # The journal still has the pages as they were.
                    if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                        raise StoreError(f"Another program keeps {self.name} busy, so its journal stays. Try again.")
        return erased

    def skip_to(self, number: int) -> None:
        """A store that was restored from a copy must not give out numbers that a model has already taken in."""
        if self.last() < number:
            with self._failing(), self._engine.begin() as connection:
                connection.execute(sa.update(_store).where(_store.c.last_number < number).values(last_number=number))

    def close(self) -> None:
        with self._asking:
            if self._polling:
                self._polling.close()
            self._polling = None
        self._engine.dispose()
