"""The commonest request: one user's list, without options."""

from penchant.runtime.pool import using_threads
from penchant.serve import answers
from penchant.serve.answers import Answer
from penchant.serve.queues import Batcher
from penchant.serve.reloading import Reloader, is_proxied

_MOST_TOGETHER = 32
_ALONE_SECONDS = 1e-4  # A list as cheap as this gains nothing from a batch.
_QUICK_SECONDS = 3e-3  # A dearer one would hold up the event loop, and is made on a thread.


class PlainLists:
    def __init__(self, reloader: Reloader) -> None:
        self._reloader, self._batcher = reloader, Batcher(self._together, _MOST_TOGETHER, self._is_quick)

    async def __call__(self, user: str, n: int) -> Answer:
        deployment = self._reloader.deployment
        if deployment.tail is None and deployment.list_seconds < _ALONE_SECONDS:
            return answers.recommend_stored(deployment, user, n)
        return await self._batcher.submit((user, n, is_proxied.get()))

    def _is_quick(self) -> bool:
        deployment = self._reloader.deployment
        return deployment.list_seconds < _QUICK_SECONDS and (deployment.tail is None or deployment.tail.store.is_local)

    def _together(self, asked: list[tuple[str, int, bool]]) -> list[Answer]:
        with using_threads(1):
            return answers.recommend_plainly(self._reloader.caught_up(), asked)
