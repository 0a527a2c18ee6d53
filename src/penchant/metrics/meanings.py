"""What each metric measures, for someone who has not met it."""

from penchant.metrics.names import Metric

_MEANINGS = {
    "rmse": "How far a predicted rating typically is from the true one, with large misses counting more.",
    "mae": "How far a predicted rating is from the true one, on average.",
    "precision": "The share of a list of {n} that the person went on to choose.",
    "recall": "Of what a person went on to choose, the share that was in their list of {n}.",
    "capped_recall": "How many of a person's later choices their list of {n} held, of the most that it could.",
    "ndcg": "How well a list of {n} foresaw what the person went on to choose, with the top places counting most. "
    "A perfect list scores 1.",
    "map": "How thickly a person's later choices stand near the top of their list of {n}. A perfect list scores 1.",
    "mrr": "How early the first right item comes in a list of {n}: 1 for the first place, a half for the second, "
    "and so on.",
    "hit_rate": "The share of lists of {n} that held something that the person went on to choose.",
    "auc": "The chance that something a person chose is ranked above something they did not. Guessing scores 0.5.",
    "coverage": "The share of all items that are in somebody's list of {n}.",
    "novelty": "How little known the items in lists of {n} are.",
    "diversity": "How far the items within a list of {n} appeal to different people, from 0 to 1.",
    "": "A metric that was given as a function, on lists of {n}.",
}


def meaning(metric: Metric) -> str:
    return f"{_MEANINGS[metric.name].format(n=metric.n)} {'Higher' if metric.ranks else 'Lower'} is better."
