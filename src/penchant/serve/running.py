"""Starting the workers, and stopping them."""

import gc
import json
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import uvicorn
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from penchant.errors import PenchantError
from penchant.io.replace import check_writable
from penchant.runtime.sharing import share_through
from penchant.serve.folder import private_folder
from penchant.serve.gate import Gate
from penchant.serve.live.store import EventStore
from penchant.serve.live.updating import Schedule
from penchant.serve.metrics import FOLDER_VARIABLE
from penchant.serve.options import Options
from penchant.serve.protocol import LimitedProtocol
from penchant.serve.reloading import Reloader, polling
from penchant.serve.watching import FileWatcher

UVICORN: dict[str, Any] = {
    "http": LimitedProtocol,
    "access_log": False,  # It would hold users' ids, and halve the speed.
    "log_level": "warning",
    "proxy_headers": False,
    "server_header": False,
    "timeout_graceful_shutdown": 10,
    "timeout_worker_healthcheck": 60,  # On a busy machine, loading a model must not pass for hanging.
    "ws": "none",
}
_WORKER_VARIABLE = "PENCHANT_WORKER"
# A list lets go of the interpreter a hundred times, and each time a costly request may keep it for this long.
_SWITCH_SECONDS = 1e-4
_log = logging.getLogger("penchant")


def run(options: Options) -> None:
    """Serve until Ctrl-C, SIGTERM or SIGHUP."""
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    options = replace(options, port=_free_port(options))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # By default it would leave the folder behind.
    with private_folder() as folder, ExitStack() as stack:
        watcher, announcer = FileWatcher(options, folder), _Announcer(options, folder.path)
        if options.events:
            store = stack.enter_context(closing(EventStore(options.events, create=True)))
        if options.update_every:
            check_writable(options.model_file)
            schedule = Schedule(options, store, watcher.report)
            stack.enter_context(polling(schedule.check))
            stack.callback(schedule.stop)
        os.environ[_WORKER_VARIABLE] = json.dumps([asdict(options), str(folder.path)])
        if options.workers > 1:
            os.environ[FOLDER_VARIABLE] = str(folder.path)
        with polling(watcher.check), polling(announcer.check), suppress(KeyboardInterrupt):
            _run_workers(options)


def _run_workers(options: Options) -> None:
    given: dict[str, Any] = {"host": options.host, "port": options.port, "timeout_keep_alive": options.keep_alive}
    config = uvicorn.Config(f"{__name__}:worker", factory=True, workers=options.workers, **given, **UVICORN)
    hangup = getattr(signal, "SIGHUP", None)
    stops = hangup and signal.getsignal(hangup) != signal.SIG_IGN  # Unless it runs under nohup.
    supervisor = Multiprocess(config, [config.bind_socket()]) if options.workers > 1 else None
    if hangup:
        signal.signal(hangup, (lambda *_: signal.raise_signal(signal.SIGTERM)) if stops else signal.SIG_IGN)
    (supervisor or uvicorn.Server(config)).run()


def worker() -> Gate:
    """Uvicorn calls this in each worker, which takes no connection until it returns."""
    settings, name = json.loads(os.environ[_WORKER_VARIABLE])
    options, folder = Options(**settings), Path(name)
    threadpool_limits(1, "blas")  # Its problems here are small, and its threads would spin between them.
    if options.workers > 1:
        share_through(folder)
        threading.Thread(target=_end_with_parent, args=[folder], daemon=True).start()
    sys.setswitchinterval(_SWITCH_SECONDS)
    gc.collect()
    gc.freeze()  # Otherwise each full collection stops all requests to walk through the imported modules.
    gate = Gate(Reloader(options, folder))
    (folder / f"ready-{os.getpid()}").touch()
    return gate


def _end_with_parent(folder: Path) -> None:
    """Without the parent, nobody follows the files, so forgotten users would go on being served."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
        shutil.rmtree(folder, ignore_errors=True)
        time.sleep(UVICORN["timeout_graceful_shutdown"] + 1)
        os._exit(1)  # It was still starting.


def _free_port(options: Options) -> int:
    """Found out before the slow part of starting."""
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        with socket.create_server((options.host, options.port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise PenchantError(
            f"Cannot listen on {options.host}, port {options.port}: {str(error.strerror).partition(' (')[0]}. "
            "Choose another --host or --port."
        ) from None


class _Announcer:
    """Says where the server is, once all its workers are warm and it takes connections."""

    def __init__(self, options: Options, folder: Path) -> None:
        self._options, self._folder, self._done = options, folder, False

    def check(self) -> None:
        options = self._options
        if self._done or len(list(self._folder.glob("ready-*"))) < options.workers:
            return
        host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host, options.host)
        with suppress(OSError), socket.create_connection((host, options.port), timeout=1):
            self._done, shown = True, f"[{host}]" if ":" in host else host
            _log.info("Serving %s at http://%s:%d/ (Ctrl-C stops it)", options.model_file, shown, options.port)
