"""Write docs/models.md from the models' docstrings and declared settings."""

from pathlib import Path

import penchant as pc
from penchant.training.settings import Setting

_INTRODUCTION = """# Models

<!-- `make docs` writes this page from the source. -->

μ is the mean rating, b_u and b_i are biases, b_ui = μ + b_u + b_i, and p_u and q_i are a user's and an item's
factors. A number that you pass is used as it stands in the equation. A default of "auto" comes from the data, and
`model.resolved_params` shows it; [Training](training.md) says how. On the command line `lr_decay` is `--lr-decay`.

Every model has these settings:
"""


def _table(settings: dict[str, Setting]) -> str:
    rows = [
        f"| `{name}` | {one.shown_default} | {one.allowed} | {one.help.replace('|', '&#124;')} |"
        for name, one in settings.items()
    ]
    return "\n".join(["| Setting | Default | Allowed | Meaning |", "| --- | --- | --- | --- |", *rows]) + "\n"


def reference() -> str:
    parts = [_INTRODUCTION, _table(pc.Model.settings)]
    for name, model in pc.MODELS.items():
        parts.append(f"## {model.__name__}\n\n`--model {name}`, for {' or '.join(model.tags.goals)}.\n")
        parts.append(model.description + "\n")
        if own := {key: one for key, one in model.settings.items() if key not in pc.Model.settings}:
            parts.append(_table(own))
    return "\n".join(parts)


if __name__ == "__main__":
    Path(__file__).with_name("models.md").write_text(reference(), "utf-8")
