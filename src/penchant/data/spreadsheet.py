"""Keeping text in a CSV file from running as a formula when a spreadsheet opens it.

Such text is written behind an apostrophe, which reading takes off again. Plain ids such as
`-x7_Q` can call nothing, and stay as they are because other programs join on them.
"""

from typing import Any

import pyarrow.compute as pc

# Leading apostrophes count too, so that text which only looks escaped also reads back the same.
_FORMULA = r"'*(?:[=@\t\r]|[+-][\w.+-]*[^\w.+-])"


def escaped(text: Any) -> Any:
    return pc.replace_substring_regex(text, f"^({_FORMULA})", r"'\1", max_replacements=1)


def unescaped(text: Any) -> Any:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.replace_substring_regex(text, f"^'({_FORMULA})", r"\1", max_replacements=1)
