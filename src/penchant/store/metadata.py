"""What a model file says of how the model was trained. Any of it may have been tampered with."""

from typing import Any

from penchant.model.choice import Choice
from penchant.training.loop import Epoch

_NUMBER, _TEXT_OR_NONE = (int, float), (str, type(None))
_KINDS: dict[str, Any] = {
    "resolved": dict, "rows": int, "repeats": int, "unlearned": int, "protocol": _TEXT_OR_NONE, "trained_at": str,
    "reading": dict, "last_update": (dict, type(None)), "choice": (dict, type(None)), "curve": list,
}  # fmt: skip
_READING: dict[str, Any] = {"columns": dict, "options": dict}
_FADING = {"half_life": _NUMBER, "latest": _NUMBER}
_ROLES, _OPTIONS = {"user", "item", "value", "time", "event"}, {"weights", "seen", "decimal", "dayfirst"}
_EPOCH = dict(zip(Epoch._fields, (str, int, _NUMBER, (*_NUMBER, type(None)), _NUMBER), strict=True))


def checked_record(description: dict[str, Any]) -> dict[str, Any]:
    """Raises KeyError, TypeError or ValueError unless it is as `fit` and `update` leave it."""
    record = _checked(description, _KINDS)
    reading = record["reading"] = _checked(
        record["reading"], _READING | (_FADING if "half_life" in record["reading"] else {})
    )
    _checked(reading["columns"], dict.fromkeys(reading["columns"], str))
    if set(reading["columns"]) - _ROLES or set(reading["options"]) - _OPTIONS or reading.get("half_life", 1) <= 0:
        raise ValueError
    if record["last_update"] is not None:
        _checked(record["last_update"], {"at": str})
    if record["choice"] is not None:
        " ".join(Choice(**record["choice"]).reasons)
    return record | {"curve": [Epoch(**_checked(Epoch(*epoch)._asdict(), _EPOCH)) for epoch in record["curve"]]}


def _checked(found: dict[str, Any], kinds: dict[str, Any]) -> dict[str, Any]:
    if not all(isinstance(found[name], kind) for name, kind in kinds.items()):
        raise TypeError
    return {name: found[name] for name in kinds}
