"""What a comparison comes to, in words that need no knowledge of the field."""

from collections.abc import Iterator
from typing import NamedTuple

from penchant.selection.comparison import Details
from penchant.selection.results import FEWEST_USERS, LEVEL, ModelResult

_LONGEST_NAME = 40  # The table has the settings too.
_SIMPLEST = {
    True: "the simplest rule, which shows everyone the most popular items",
    False: "the simplest rule, which predicts from the averages of the person and the item",
}


class Verdict(NamedTuple):
    headline: str
    answers: list[tuple[str, str]]
    """Questions with their answers. Any bad news comes first."""
    favoured: ModelResult
    """The model to go on with."""


def verdict(details: Details, saved: str | None, troubles: list[str]) -> Verdict:
    """`saved` is the label of the model that a search has chosen."""
    subject = details.results[0] if saved is None else details.result(saved)
    troubles = troubles + [f"{one.label} could not be trained. {one.error}" for one in details.given if one.error]
    troubles += [
        f"The lists of {one.label} hold {longest:,} items at most, fewer than are measured, so its scores are too low."
        for one in details.results
        if (longest := one.counts.get("longest_list"))
    ]
    answers = [("What went wrong?", " ".join(troubles))] if troubles else []
    whom = ("Measured on whom?", " ".join(_whom(details, subject, saved is not None)))
    if details.is_too_little:
        few = subject.n_users < FEWEST_USERS
        why = f"It takes {FEWEST_USERS} people at least." if few else "No list held anything that its reader chose."
        answers.append(("Why?", f"{why} Collect more rows, or hold out a larger part of them."))
        return Verdict("Too little data to tell which model is better.", [*answers, whom], subject)
    base = next((one for one in details.results if one.label == details.baseline), None)
    chances, favoured = details.p_values(subject), subject
    name = subject.label if len(subject.label) <= _LONGEST_NAME else subject.label.partition("(")[0]
    headline = f"{name} {'won' if saved is None else 'was chosen'}."
    if base is subject:
        headline = f"No model did better than {_SIMPLEST[details.metric.ranks]}."
    elif base is not None:
        gain = details.gain(subject, base)
        if gain <= 0:
            headline, favoured = f"{name} is no better than the simplest rule.", base
        elif chances[base.label] >= LEVEL:
            headline = f"{name} is ahead of the simplest rule, but that could be chance."
        answers.append(("By how much?", _margin(details, subject, base, gain)))
    if chances:
        answers.append(("Could that be chance?", _doubt(chances, None if base is subject else details.baseline)))
    if base is None and max(chances.values(), default=0) >= LEVEL:
        headline = f"{name} is ahead, but that could be chance."
    return Verdict(headline, [*answers, whom], favoured)


def _margin(details: Details, subject: ModelResult, base: ModelResult, gain: float) -> str:
    metric, simplest = details.metric, _SIMPLEST[details.metric.ranks]
    scores = f"{details.score(subject):.4f} against {details.score(base):.4f}, by the measure {metric.label}"
    share = f"{abs(gain):.0%}" if abs(gain) >= 0.1 else f"{abs(gain):.1%}"
    if abs(gain) < 0.0005:
        return f"It is level with {simplest}: {scores}."
    if not metric.ranks:
        way = "less" if gain > 0 else "more"
        return f"Its predicted ratings miss by {share} {way} than those of {simplest}: {scores}."
    how = f"{share} {'better' if gain > 0 else 'worse'}" if gain < 1 else f"{1 + gain:.1f} times as well"
    how = f"{how} {'than' if gain < 1 else 'as'}" if details.score(base) else "better than"
    return f"Its lists foresee what people choose {how} {simplest}: {scores}."


def _doubt(chances: dict[str, float], baseline: str | None) -> str:
    sentences = []
    if (chance := chances.get(baseline or "")) is not None:
        often = "less than once in 1,000 tries" if chance < 0.001 else f"about {chance * 100:.2g} times in 100"
        often = "almost always" if chance > 0.95 else often
        sentences.append(f"{'Hardly' if chance < LEVEL else 'Yes'}. Chance alone would give such a gap {often}.")
    others = {label: chance for label, chance in chances.items() if label != baseline}
    if close := [label for label, chance in others.items() if chance >= LEVEL]:
        more = f" and {len(close) - 3} more" if len(close) > 3 else ""
        sentences.append(f"The gap to {', '.join(close[:3])}{more} is small enough to be chance.")
    elif others:
        sentences.append("The gaps to the other models are too large to be chance.")
    return " ".join(sentences)


def _whom(details: Details, result: ModelResult, is_search: bool) -> Iterator[str]:
    counts, what = result.counts, "later choices" if details.data.times is not None else "choices"
    what = what if details.metric.ranks else "ratings"
    people = f"{result.n_users:,} {'person' if result.n_users == 1 else 'people'}"
    yield f"On {people}, some of whose {what} were hidden from the models."
    if counts["new_users"]:
        first = "In the first run, of" if len(result.runs) > 1 else "Of"
        yield f"{first} the {counts['users']:,} in the test, the training data had nothing of {counts['new_users']:,}."
    if is_search:
        yield "The same rows chose the model, which flatters it a little. It was then trained on all the rows."
