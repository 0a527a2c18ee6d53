"""Settling columns' roles by their cells, where names and positions leave doubt. What stays in doubt is refused."""

import re
from collections.abc import Collection, Mapping

from penchant.data import roles
from penchant.data.roles import Choice
from penchant.errors import DataError
from penchant.io.options import Options, is_chosen
from penchant.io.samples import Sample
from penchant.io.sources import Source
from penchant.io.tables import InMemory
from penchant.io.text_files import TextFile

_MOST_COLUMNS = 200
_WIDE = 12  # columns, which a table of rows seldom has
_MATRIX = "If it has a row for each user and a column for each item, read it with layout='matrix'"
_NAME_THEM = "Give the columns' positions, from 0, with user=, item=, value= and time=; False stands for no such column"
_LISTS = "read it with layout='lists'"
_LIKE_A_VALUE = re.compile(r"rat(?:ing|ed)|stars?(?![a-z])|bewertung|^nota?e?$|satisf|^grade$|(?:dis)?liked|thumb")
_LIKE_A_LABEL = re.compile(r"click|like|feedback|label|purchas|bought|interact|conver|watched|relevan|recommend|vote")
_AGAINST = re.compile(r"dislike|negative|bad|hate|skip|down|not?\b|ignor|dismiss")
_MOST_LABELS = 21
_NO_VALUE = re.compile(
    r"av(?:era)?ge?|mean|count|num|total|id$|pos|rank|index|order|seq|step|slot|page|fold|split|day|week|month|hour|time"
    r"|categ|type|class|group|level|tier|size|age|code|store|region|channel|device|price|cost|amount|duration"
)
_LIKE_A_TIME = re.compile(r"time|date|stamp|when|epoch|created|(?:ed|[_ ])(?:at|on)$|ts$")
_OF_SOMETHING_ELSE = re.compile(r"birth|^dob$|releas|publi|launch|sign.?up|regist|join|since|expir|premier")


def settle_roles(table: Source, options: Options, context: Collection[str]) -> None:
    choices = options.choices
    if options.layout is None:
        _refuse_other_layouts(table, choices)
    table.require("user", "item", *(["event"] if "event" in choices else []))
    if not table.named:
        choices |= _by_position(table, choices, options.layout is None)
    else:
        taken = {*map(roles.plain_name, context)}
        free = [at for at, name in enumerate(table.names[:_MOST_COLUMNS]) if at not in table.positions.values()]
        lacking = [role for role in ("value", "time") if choices[role] is None and role not in table.roles]
        samples = table.samples(free if lacking else [])
        if "time" in lacking and (time := _time(table, samples)) is not None:
            choices["time"] = table.names[time]
            del samples[time]
        samples = {at: one for at, one in samples.items() if roles.plain_name(table.names[at]) not in taken}
        if "value" in lacking and "event" in choices and (starred := _starred(table, samples)):
            raise _stars_beside_events(table, table.names[starred[0]])
        if "value" in lacking and "event" not in choices and (value := _value(table, samples)) is not None:
            choices["value"] = table.names[value]
    table.assign(choices)
    if "event" in choices and options.value is None and "value" in table.roles:
        _beside_events(table, choices)
    table.require(*(["value"] if options.values == "ratings" or is_chosen(options.unrated) else []))


def _refuse_other_layouts(table: Source, choices: Mapping[str, Choice]) -> None:
    first, label, width = table.tables[0], table.label, len(table.names)
    if (
        isinstance(first, TextFile)
        and first.layout.lengths > (2 if len(first.lines) < 20 else 1)
        and first.layout.evenness < (0.5 if table.named else 0.9)
    ):
        raise DataError(
            f"The lines of {label} differ in length. If each is a user and then that user's items, {_LISTS}; "
            "if it is a table with faulty lines, with layout='table'."
        )
    if "item" not in table.roles or "user" not in table.roles:
        _refuse_without_ids(table)
        return
    if table.named and not is_chosen(choices["item"]) and table.separator and _starts_plainly(first):
        return
    ids = {role: table.positions[role] for role in ("user", "item")}
    samples = table.samples([*ids.values()] if table.named else range(min(width, _MOST_COLUMNS)))
    lists = [table.names[at] for at, sample in samples.items() if sample.has_lists]
    if table.roles["item"] in lists or (lists and not is_chosen(choices["item"]) and width > 4):
        raise DataError(
            f"Column {' and '.join(map(repr, lists))} of {label} holds lists. If they are of items, {_LISTS}; "
            "otherwise with layout='table'."
        )
    for role, at in ids.items() if not table.named or width > 4 else ():
        sample, is_guess = samples.get(at), not table.named and choices[role] is None
        starts_with_name = is_guess and sample and len(sample.text) > 1 and _names_ids(sample, role)
        if sample and (sample.has_fractions or starts_with_name) and width > 2:
            raise DataError(
                f"Column {table.names[at]!r} of {label} has cells such as {sample.text[0].as_py()!r:.40}, which are "
                f"hardly {role}s. {_MATRIX}; otherwise with layout='table'."
            )
        if sample and is_guess and (found := _no_ids(sample, samples)):
            raise DataError(
                f"{label} has no header, and {found} in column {at}, where the {role} is expected. {_NAME_THEM}."
            )


def _no_ids(sample: Sample, samples: Mapping[int, Sample]) -> str | None:
    """What a column in the place of ids holds instead."""
    others = [other for at, other in samples.items() if at > 1]
    if sample.has_dates:
        return "dates"
    if others and sample.has_epoch_times and len(sample.levels) > 20 and not any(other.has_times for other in others):
        return "what look like times"
    if others and sample.has_stars and len(others[0].levels) > len(sample.text) / 2 and not others[0].has_times:
        return None if others[0].has_fractions else "what look like ratings"
    return None


def _refuse_without_ids(table: Source) -> None:
    """Unless naming a column is all that is needed."""
    names, samples = table.names, table.samples(range(min(len(table.names), _MOST_COLUMNS))).values()
    if "item" not in table.roles and any(sample.has_lists for sample in samples):
        raise DataError(f"No item column was found in {table.label}. If its cells hold lists of items, {_LISTS}.")
    if isinstance(first := table.tables[0], InMemory) and not table.roles and first.is_uneven:
        raise DataError(f"The lists in {table.label} differ in length. If each is of one user's items, {_LISTS}.")
    numeric = sum(sample.has_numbers or not len(sample.text) for sample in samples)
    if len(names) > 2 and numeric >= len(samples) - 1 and "value" not in table.roles:
        role = "user" if "user" not in table.roles else "item"
        is_wide = len(names) > _WIDE or all(name.isdecimal() for name in names[1:])
        raise DataError(
            f"No {role} column was found in {table.label}, which has {roles.listed(names)}. "
            f"{'' if is_wide else f'Name it with {role}=. '}{_MATRIX}."
        )


def _starts_plainly(table: object) -> bool:
    """Whether no cell of the first lines can be a list, which spares most files a second look."""
    marks = set(" ,;|[") - set(getattr(table, "separator", ""))
    return isinstance(table, TextFile) and not (marks | {'"'}) & set("".join(table.lines[1:]))


def _names_ids(sample: Sample, role: str) -> bool:
    """Whether the first row is a matrix's header, which starts with a name such as userId."""
    first, *others = sample.text.to_pylist()
    return role == "user" and first not in others and any(roles.has_role(first, side) for side in ("user", "item"))


def _by_position(table: Source, choices: Mapping[str, Choice], may_be_wide: bool) -> dict[str, Choice]:
    """Without a header the value comes third and the time fourth, but times are known wherever they stand."""
    fixed = {at for role, at in table.positions.items() if role in ("user", "item") or is_chosen(choices[role])}
    free = [at for at in range(len(table.names)) if at not in fixed]
    if not free or (choices["value"] is not None and choices["time"] is not None) or choices.get("event", 0) is None:
        return {}
    samples = table.samples(free[:3])
    timed = [at for at in free[:2] if samples[at].has_times]
    others = [at for at in samples if at not in timed and not samples[at].has_times_of_day]
    if len(table.names) > 4 and not timed:
        wide = f" {_MATRIX}; if each line is a user and then that user's items, with layout='lists'." * may_be_wide
        raise DataError(f"{table.label} has no header and {len(table.names)} columns. {_NAME_THEM}.{wide}")
    time: Choice = timed[0] if timed else False
    if not timed and choices["time"] is None and len(others) > (not is_chosen(choices["value"])):
        time = others.pop(not is_chosen(choices["value"]))
        if samples[time].has_stars:
            raise DataError(
                f"{table.label} has no header, and what look like ratings in column {time}, where the time is "
                f"expected. {_NAME_THEM}."
            )
    found = {"value": others[0] if others else False, "time": time}
    return {role: at for role, at in found.items() if choices[role] is None}


def _time(table: Source, samples: Mapping[int, Sample]) -> int | None:
    """The only column of dates, whatever its name."""
    names = {at: name for at in samples if not _OF_SOMETHING_ELSE.search(name := table.names[at].casefold())}
    epochs = [
        at for at in names if samples[at].has_epoch_times and not re.search("(?:id|no|nr|number|code)$", names[at])
    ]
    sure = [at for at in names if samples[at].has_dates or (at in epochs and _LIKE_A_TIME.search(names[at]))]
    if len(sure) == 1 or not (doubtful := sure or epochs):
        return next(iter(sure), None)
    raise _choose(table, doubtful, "time")


def _value(table: Source, samples: Mapping[int, Sample]) -> int | None:
    """A label such as `clicked`. Left unused, it would turn every dislike into a like."""
    names = {at: table.names[at].casefold() for at in samples}
    numeric = [at for at, sample in samples.items() if sample.has_numbers]
    labels = [at for at in numeric if roles.has_role(names[at], "label")]
    labels = [at for at in labels if names[at] != "y" or "x" not in names.values()]
    if len(labels) == 1 and (len(samples[labels[0]].levels) <= _MOST_LABELS or names[labels[0]] in ("label", "target")):
        return labels[0]
    flags = [at for at in numeric if _LIKE_A_LABEL.search(names[at]) and len(samples[at].levels) in (2, 3)]
    if doubtful := labels or _starred(table, samples) or [at for at in flags if not names[at].endswith("id")]:
        raise _choose(table, doubtful, "value")
    for at, sample in samples.items():
        if _LIKE_A_LABEL.search(names[at]) and len(sample.levels) < 8 and any(map(_AGAINST.match, sample.levels)):
            raise DataError(
                f"Column {table.names[at]!r} of {table.label} seems to say which rows are dislikes. "
                "Name it with event= and give each word a weight with weights=, or leave it out with value=False."
            )
    return None


def _starred(table: Source, samples: Mapping[int, Sample]) -> list[int]:
    """The columns that look like ratings, by their names or their cells."""
    names = {at: table.names[at].casefold() for at, sample in samples.items() if sample.has_numbers}
    free = (at for at, name in names.items() if not _NO_VALUE.search(name))
    return [at for at in free if _LIKE_A_VALUE.search(names[at]) or samples[at].has_stars]


def _choose(table: Source, positions: list[int], role: str) -> DataError:
    names = [table.names[at] for at in positions]
    return DataError(
        f"Column {' or '.join(map(repr, names))} of {table.label} could be the {role}. "
        f"Use it with {role}={names[0]!r}, or leave it out with {role}=False."
    )


def _beside_events(table: Source, choices: Mapping[str, Choice]) -> None:
    """A quantity multiplies an event's weight. A price does not, and ratings cannot."""
    name, at = table.roles["value"], table.positions["value"]
    if (kind := roles.kind_named(name)) == "ratings" or (kind is None and table.samples([at])[at].has_stars):
        raise _stars_beside_events(table, name)
    if kind != "counts":
        table.assign({**choices, "value": False})


def _stars_beside_events(table: Source, name: str) -> DataError:
    return DataError(
        f"{table.label} has ratings in column {name!r}, which cannot count beside events. "
        "Count the events alone with value=False, or name no events and no weights."
    )
