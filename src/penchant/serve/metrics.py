"""What Prometheus is told. Counts are summed over all workers."""

import os
from collections.abc import Iterator
from datetime import datetime
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from penchant.serve.answers import Answer, health
from penchant.serve.reloading import Reloader

FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_OF_EVENTS = {"events", "update"}
_BUCKETS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, reloader: Reloader) -> None:
        self._reloader, self._registry = reloader, CollectorRegistry()
        own = None if FOLDER_VARIABLE in os.environ else self._registry
        if own is None:
            MultiProcessCollector(self._registry)  # type: ignore[no-untyped-call]
        seconds = Histogram(
            "penchant_request_seconds", "Time to answer", ("route", "status"), buckets=_BUCKETS, registry=own
        )
        self.seconds = cache(seconds.labels)
        self._fallbacks = Counter("penchant_fallbacks", "Recommendations that were the popular items", registry=own)
        self.events = Counter("penchant_events", "Events that were stored", registry=own)
        self._registry.register(self)

    def counted(self, answer: Answer) -> Answer:
        if fallbacks := sum(one["fallback"] for one in answer["lists"]) if "lists" in answer else answer["fallback"]:
            self._fallbacks.inc(fallbacks)
        return answer

    def collect(self) -> Iterator[GaugeMetricFamily]:
        facts = health(self._reloader.deployment, self._reloader.problems)
        learned, loaded = facts["updated_at"] or facts["trained_at"], facts["loaded_at"]
        for name, meaning, value in (
            ("model_rows", "Rows that the model learned from", facts["rows"]),
            ("model_learned_timestamp_seconds", "Its last fit or update", datetime.fromisoformat(learned).timestamp()),
            ("model_loaded_timestamp_seconds", "When it came into use", datetime.fromisoformat(loaded).timestamp()),
            ("denied_items", "Its items that are in the deny file", facts["denied"]),
            ("refused_files", "Files whose latest version is not in use", len(facts["problems"].keys() - _OF_EVENTS)),
            ("event_problems", "Whether the store or an update fails", len(facts["problems"].keys() & _OF_EVENTS)),
            ("waiting_events", "Records in the store that the model has not taken in", facts["waiting_events"] or 0),
        ):
            yield GaugeMetricFamily(f"penchant_{name}", meaning, value)

    def text(self) -> bytes:
        return generate_latest(self._registry)
