"""`penchant fm`: a factorization machine on files in libFM's format, which is SVMlight's."""

from argparse import Namespace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from penchant.cli.output import note, show
from penchant.data.frames import make_frame
from penchant.errors import DataError, check_count, extra
from penchant.io.locations import reading
from penchant.io.replace import user_path
from penchant.linalg.csr import indptr_of
from penchant.metrics.rating import rmse


def fm(arguments: Namespace) -> None:
    estimators = extra("penchant.models.fm.estimators", "sklearn")
    (features, targets), (asked, truths) = map(_read, arguments.files)
    features, asked = _over_used_columns(features, asked)
    is_binary = set(np.unique(targets)) in ({0, 1}, {-1, 1})
    classifies = arguments.task == "classification" or (arguments.task is None and is_binary)
    machine = estimators.FMClassifier() if classifies else estimators.FMRegressor()
    given = vars(arguments) | {"random_state": check_count("seed", arguments.seed or 0, 0) % 2**32}
    machine.set_params(**{name: given[name] for name in machine.get_params() if given.get(name) is not None})
    if classifies:  # As in libFM, a target above zero is a yes.
        scores = machine.fit(features, targets > 0).predict_proba(asked)[:, 1]
        note(f"Accuracy on {arguments.files[1]}: {np.mean((scores > 0.5) == (truths > 0)):.4f}")
    else:
        scores = machine.fit(features, targets).predict(asked).clip(targets.min(), targets.max())
        note(f"RMSE on {arguments.files[1]}: {rmse(scores - truths):.4f}")
    show([make_frame({"score": scores.astype(np.float32)}, "arrow")], arguments.output)


def _read(path: str) -> tuple[Any, Any]:
    """scikit-learn's reader wants each line's features in order, which libFM does not."""
    from scipy.sparse import csr_array

    with reading(path):
        text = pa.array([user_path(path).read_text("utf-8-sig", "replace")], pa.large_string())
    lines = pc.replace_substring_regex(pc.split_pattern(text, "\n").flatten(), r"#.*|qid:\S*|^\s*\+", "")
    lines = pc.ascii_trim_whitespace(lines)
    words = pc.ascii_split_whitespace(lines.filter(pc.not_equal(lines, "")))
    if not len(words):
        raise DataError(f"{path} has no rows.")
    entries = pc.list_slice(words, 1)
    pairs = pc.split_pattern(entries.flatten(), ":", max_splits=1)
    try:
        targets, columns, values = (
            pc.list_element(lists, at).cast(kind).to_numpy()
            for lists, at, kind in ((words, 0, pa.float64()), (pairs, 0, pa.int64()), (pairs, 1, pa.float64()))
        )
    except pa.ArrowInvalid as error:
        raise DataError(f"{path} does not have lines such as `4 0:1 17:0.5`: {error}.") from None
    if not (np.isfinite(targets).all() and np.isfinite(values).all() and columns.min(initial=0) >= 0):
        raise DataError(f"{path} has a feature below 0, or a number that is not finite.")
    shape = len(targets), int(columns.max(initial=0)) + 1
    return csr_array((values, columns, indptr_of(pc.list_value_length(entries).to_numpy())), shape), targets


def _over_used_columns(*matrices: Any) -> list[Any]:
    """Hashed features have huge numbers, and most numbers are no feature."""
    used = np.unique(np.concatenate([matrix.indices for matrix in matrices]))
    return [
        type(matrix)((matrix.data, used.searchsorted(matrix.indices), matrix.indptr), (matrix.shape[0], len(used) or 1))
        for matrix in matrices
    ]
