"""`penchant fm`: a factorization machine on files in libFM's format, which is SVMlight's."""

from argparse import Namespace
from io import BytesIO
from typing import Any

import numpy as np

from penchant.cli.output import note, show
from penchant.data.frames import make_frame
from penchant.data.tables import reading
from penchant.data.writer import user_path
from penchant.errors import DataError, extra


def fm(arguments: Namespace) -> None:
    estimators = extra("penchant.estimators", "sklearn")
    (features, targets), (asked, truths) = map(_read, arguments.files)
    features, asked = _over_used_columns(features, asked)
    is_binary = set(np.unique(targets)) in ({0, 1}, {-1, 1})
    classifies = arguments.task == "classification" or (arguments.task is None and is_binary)
    machine = estimators.FMClassifier() if classifies else estimators.FMRegressor()
    given = vars(arguments) | {"random_state": arguments.seed}
    machine.set_params(**{name: given[name] for name in machine.get_params() if given.get(name) is not None})
    if classifies:  # As in libFM, a target above zero is a yes.
        scores = machine.fit(features, targets > 0).predict_proba(asked)[:, 1]
        note(f"Accuracy on {arguments.files[1]}: {np.mean((scores > 0.5) == (truths > 0)):.4f}")
    else:
        scores = machine.fit(features, targets).predict(asked).clip(targets.min(), targets.max())
        note(f"RMSE on {arguments.files[1]}: {np.sqrt(np.mean((scores - truths) ** 2)):.4f}")
    show([make_frame({"score": scores.astype(np.float32)}, "arrow")], arguments.output)


def _read(path: str) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file

    with reading(path), user_path(path).open("rb") as file:
        lines = (_in_order(line) for line in file.read().removeprefix(b"\xef\xbb\xbf").splitlines())
        try:
            features, targets = load_svmlight_file(BytesIO(b"\n".join(lines)), zero_based=True)
        except (ValueError, OverflowError) as error:
            raise DataError(f"{path} does not have lines such as `4 0:1 17:0.5`: {error}.") from None
    if not (len(targets) and np.isfinite(targets).all() and np.isfinite(features.data).all()):
        raise DataError(f"{path} has no rows, or a number that is not finite.")
    return features, targets


def _in_order(line: bytes) -> bytes:
    """libFM takes features in any order, and scikit-learn's reader does not."""
    words = line.partition(b"#")[0].split()
    words[1:] = sorted((word for word in words[1:] if not word.startswith(b"qid")), key=_index)
    return b" ".join(words)


def _index(word: bytes) -> int:
    return int(word.partition(b":")[0])


def _over_used_columns(*matrices: Any) -> list[Any]:
    """Hashed features have huge numbers, and most numbers are no feature."""
    used = np.unique(np.concatenate([matrix.indices for matrix in matrices]))
    return [
        type(matrix)((matrix.data, used.searchsorted(matrix.indices), matrix.indptr), (matrix.shape[0], len(used) or 1))
        for matrix in matrices
    ]
