"""Write models.md and reference.md from the docstrings and the declared settings."""

import inspect
import re
import textwrap
from annotationlib import Format
from pathlib import Path

from public import public_names

import penchant as pc
from penchant.training.settings import Setting

_INTRODUCTION = """# Models

<!-- `make docs` writes this page from the source. -->

This page has each model's equation and settings. [Which model?](which-model.md) says where to start.

In the equations, r_ui is user u's rating of item i, and μ is the mean rating. b_u and b_i are the user's and the item's
biases, and b_ui = μ + b_u + b_i. p_u and q_i are their vectors of factors.

A number that you pass is used as it stands in the equation. A default of "auto" comes from the data, as
[Training](training.md#defaults) describes, and `model.resolved_params` shows it after a fit. Some defaults depend on
another setting: "0 where reg is given" means that the default is 0 once you pass `reg`. On the command line, write
`lr_decay` as `--lr-decay`.

Every model has these settings:
"""
_REFERENCE = """# Python reference

<!-- `make docs` writes this page from the source. -->
<!-- fmt:off -->

This page has the docstring of each public function, class and method, which `help()` also shows. `pc` stands for
`penchant`, and `extend` and `testing` are modules of it. Each model's settings are under [Models](models.md).
[Adding a model](extending.md) describes the other classes of `extend`.
"""


def _table(settings: dict[str, Setting]) -> str:
    rows = [
        f"| `{name}` | {one.shown_default} | {one.allowed} | {one.help.replace('|', '&#124;')} |"
        for name, one in settings.items()
    ]
    return "\n".join(["| Setting | Default | Allowed | Meaning |", "| --- | --- | --- | --- |", *rows]) + "\n"


def models_page() -> str:
    parts = [_INTRODUCTION, _table(pc.Model.settings)]
    for name, model in pc.MODELS.items():
        parts.append(f"## {model.__name__}\n\n`--model {name}`, for {' or '.join(model.tags.goals)}.\n")
        parts.append(model.description + "\n")
        if own := {key: one for key, one in model.settings.items() if key not in pc.Model.settings}:
            parts.append(_table(own))
    return "\n".join(parts)


def parameters(thing: object) -> list[inspect.Parameter]:
    """Those of a function, or of a class that users construct. Results and errors have none."""
    if thing in (pc.Blend, pc.FMRegressor, pc.FMClassifier):
        thing = thing.__init__
    if not inspect.isfunction(thing):
        return []
    found = inspect.signature(thing, annotation_format=Format.STRING).parameters
    return [one.replace(annotation=one.empty) for name, one in found.items() if name != "self"]


def _entry(name: str, thing: object) -> str:
    parts = [f"### {name}"]
    if (given := parameters(thing)) or inspect.isfunction(thing):
        call = name + str(inspect.Signature(given)).replace("'", '"')
        parts.append(f"```py\n{textwrap.fill(call, 88, subsequent_indent='    ')}\n```")
    text, _, arguments = (getattr(thing, "description", "") or inspect.getdoc(thing)).partition("\n\nArgs:\n")
    parts.append(text)
    if rows := re.findall(r"^ {4}(\S[^:]*): (.*(?:\n {8}.*)*)", arguments, re.MULTILINE):
        lines = (f"- `{names.replace(', ', '`, `')}`: {' '.join(meaning.split())}" for names, meaning in rows)
        parts.append("\n".join(lines))
    return "\n\n".join(parts) + "\n"


def reference_page() -> str:
    parts = [_REFERENCE]
    for heading, names in public_names().items():
        parts += [f"## {heading}\n", *(_entry(name, thing) for name, thing in names.items())]
    return "\n".join(parts)


PAGES = {"models.md": models_page, "reference.md": reference_page}

if __name__ == "__main__":
    for name, page in PAGES.items():
        Path(__file__).with_name(name).write_text(page(), "utf-8")
