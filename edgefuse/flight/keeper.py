"""The supervisor's keeper: the one thread that starts, feeds, tests and replaces workers.

Callers never touch a worker. They put a request in a line and wait, so nothing that happens to a caller can leave a
worker halfway through an exchange, and no copy or hang can hold a caller past its deadline.
"""

from __future__ import annotations

import dataclasses
import logging
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue

from edgefuse.bundles.slots import Root
from edgefuse.core.errors import EdgefuseError, InputError
from edgefuse.flight.limits import Limits
from edgefuse.flight.loading import Loading
from edgefuse.flight.messages import Load, Loaded, Named, Reply, SelfTest, Slot, Unpacked
from edgefuse.flight.waiting import Line, Request
from edgefuse.flight.worker import Worker, WorkerLost

WATCH_S = 0.05  # how often an idle or loading worker is looked at
_FIRST_BACKOFF_S = 0.25  # after the second failure in a row; the first restart is at once
_MOST_DOUBLINGS = 20
_LEAST_SELF_TEST_S = 5.0  # a deadline set for frames that the screen skips may be too short for a run of each engine

log = logging.getLogger(__name__)


class Keeper:
    """Other threads may read its public fields, join its lines and `close` it."""

    def __init__(self, path: str | None, load: Load, limits: Limits, counts: Counter[str]) -> None:
        self._bell: SimpleQueue[None] = SimpleQueue()
        self.jobs, self.reloads = Line(self._bell), Line(self._bell)
        self.startup = Request(None)  # answered once the first worker is ready, or there is no hope of one
        self.worker: Worker | None = None
        self.loaded: Loaded | None = None
        self.load = load  # what the next restart loads
        self.last_fault: str | None = None
        self.reload_fault: str | None = None
        self.closed = False
        self._path, self._limits, self._counts = path, limits, counts
        self._files = ExitStack()  # that `load` needs
        self._restarting: Loading | None = None
        self._reloading: tuple[Loading, Request] | None = None
        self._failures = self._gpu_failures = 0  # in a row
        self._restart_at = self._test_at = 0.0
        self._thread = threading.Thread(target=self._keep, name="edgefuse-supervisor", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self.closed = True
        self._bell.put(None)
        if self._thread.is_alive():
            self._thread.join()

    def _keep(self) -> None:
        while not self.closed:
            try:
                self._step()
            except BaseException as error:  # nobody would start this thread again
                try:
                    self._recover(error)
                except BaseException:  # out of memory, or a log handler that raises
                    time.sleep(WATCH_S)
        self._shut_down()

    def _step(self) -> None:
        self._advance_reload()
        if self.worker is None:
            self._advance_restart()
        request = None
        if self.worker is not None:
            self.worker.check_alive()
            if time.monotonic() >= self._test_at:
                self._self_test(self.worker)
            request = self.jobs.first()
            if request is not None:
                self._serve(self.worker, request)
        if request is None:
            with suppress(Empty):
                self._bell.get(timeout=WATCH_S)
        while not self._bell.empty():
            self._bell.get()

    # Jobs

    def _serve(self, worker: Worker, request: Request) -> None:
        if request.job is None:  # its caller only waits for a worker to be free
            request.answer(Reply())
            return
        request.taken = True
        try:
            worker.prepare(request.job)
        except Exception as error:  # the worker has not seen it, and is none the worse
            request.answer(Reply(error=as_our_error(error)))
            return
        if not request.wanted:
            return
        try:
            worker.begin(self._limits.deadline_s)
            reply = self._await(worker, request)
        except BaseException as error:
            request.answer(Reply(error=WorkerLost(str(as_our_error(error)))))
            raise
        if reply.watch is not None:
            self.load = dataclasses.replace(self.load, watch=reply.watch)
        request.answer(reply)
        if reply.fault is not None:
            raise WorkerLost(reply.fault)
        if reply.ran_engine:
            self._failures = self._gpu_failures = 0

    def _await(self, worker: Worker, request: Request | None = None) -> Reply:
        """A worker has its whole time even if its caller has gone: one that is merely slow is worth keeping."""
        while True:
            reply = worker.reply(WATCH_S, request.progress if request else None)
            if reply is not None:
                return reply
            if self.closed and not (request and request.wanted):
                raise WorkerLost("the supervisor was closed")

    def _self_test(self, worker: Worker) -> None:
        worker.prepare(SelfTest())
        worker.begin(max(self._limits.deadline_s, _LEAST_SELF_TEST_S))
        reply = self._await(worker)
        self._counts.update(["self_tests"] if reply.value else ["self_tests", "self_test_failures"])
        if not reply.value:
            cause = reply.error or "the engines' output has changed"
            raise WorkerLost(f"the self-test failed, so results since the last one may be wrong: {cause}")
        self._test_at = time.monotonic() + self._limits.self_test_s

    # Restarts

    def _advance_restart(self) -> None:
        if self._restarting is None:
            if time.monotonic() >= self._restart_at:
                self._restarting = Loading(self.load, self._limits, None if self.loaded else self.startup.progress)
            return
        loading = self._restarting
        loaded = loading.poll()
        if loaded is not None:
            self._restarting = None
            self._adopt(loading, loaded)

    def _adopt(self, loading: Loading, loaded: Loaded) -> None:
        """Make a worker that has loaded the one that runs frames, now and after any restart."""
        with ExitStack() as outdated:
            if not (isinstance(loaded.origin, Unpacked) and loaded.origin == self.load.origin):
                outdated.enter_context(self._files)
                self._files = loading.files
            outdated.callback(self._stop, self.worker, self._restarting)
            self.load = dataclasses.replace(self.load, origin=loaded.origin)
            self.loaded, self.worker, self._restarting = loaded, loading.worker, None
            self._test_at = time.monotonic() + self._limits.self_test_s
        if not self.startup.answered:
            self.startup.answer(Reply())
        what = f"bundle {loaded.bundle}" if loaded.bundle else self._path or "the built-in pipeline"
        sources = ", ".join(f"{name} on {backend}" for name, backend in loaded.backends.items())
        log.info("worker %d loaded %s in %.1f s: %s", loading.worker.pid, what, loading.elapsed_s, sources)

    def _recover(self, raised: BaseException) -> None:
        """Drop the worker, and settle when and how the next is started."""
        worker, restarting = self.worker, self._restarting
        self.worker = self._restarting = None
        self._stop(worker, restarting)
        if self.closed:
            return
        error = as_our_error(raised)
        self.last_fault = str(error)
        self._counts.update(["restarts"])
        self._failures += 1
        if worker or restarting:  # a process that could not even be started says nothing of the GPU
            self._gpu_failures += 1
        falls_back = self._should_fall_back()
        if falls_back:
            self.load = dataclasses.replace(self.load, on_cpu=True)
            self._failures = 1
        elif self.loaded is None and (isinstance(error, InputError) or self._failures >= self._limits.gpu_failures):
            self.closed = True  # it has never worked, so its caller should hear
            self.startup.answer(Reply(error=error))
            return
        doublings = min(self._failures - 1, _MOST_DOUBLINGS)
        backoff_s = min(self._limits.max_backoff_s, _FIRST_BACKOFF_S * (2**doublings - 1))
        self._restart_at = time.monotonic() + backoff_s
        log.warning("restarting the worker in %.1f s: %s", backoff_s, error)
        if falls_back:
            log.warning("the GPU keeps failing; falling back to the CPU")

    def _should_fall_back(self) -> bool:
        may_use_gpu = not self.load.on_cpu and (self.loaded is None or self.loaded.accelerated)
        return self._limits.cpu_fallback and may_use_gpu and self._gpu_failures >= self._limits.gpu_failures

    # Reloads

    def active_slot(self) -> Slot | None:
        """The root's active slot, if the pipeline came from a root whose state can be read."""
        origin = self.load.origin
        with suppress(InputError):
            if isinstance(origin, Slot):
                return Slot(origin.root, Root(origin.root).installed()[0], None)
        return None

    def _advance_reload(self) -> None:
        """Whatever goes wrong here costs the reload alone."""
        loading, request = self._reloading or (None, self.reloads.first())
        if request is None:
            return
        try:
            if loading is None:
                if self.worker is not None and self.active_slot() == self.load.origin:
                    self._end_reload(request, None)
                else:
                    load = dataclasses.replace(self.load, origin=Named(self._path, active_only=True), watch=None)
                    self._reloading = Loading(load, self._limits, request.progress), request
                return
            loaded = loading.poll()
        except Exception as error:
            self._reloading = None
            self._stop(None, loading)
            self._end_reload(request, as_our_error(error))
            return
        if loaded is not None:
            self._reloading = None
            self._failures = self._gpu_failures = 0
            try:
                self._adopt(loading, loaded)
            finally:
                self._end_reload(request, None)

    def _end_reload(self, request: Request, error: EdgefuseError | None) -> None:
        self.reload_fault = str(error) if error else None
        self._counts.update(["reload_failures" if error else "reloads"])
        request.answer(Reply(error=error))
        if error:
            log.warning("the reload failed, so nothing has changed: %s", error)

    # The end

    @staticmethod
    def _stop(worker: Worker | None, loading: Loading | None) -> None:
        with suppress(Exception), ExitStack() as each:
            if worker:
                each.callback(worker.stop)
            if loading:
                each.callback(loading.cancel)

    def _shut_down(self) -> None:
        worker, self.worker = self.worker, None
        closed = Reply(error=WorkerLost("the supervisor was closed"))
        for line in (self.jobs, self.reloads):
            while request := line.first():
                request.answer(closed)
        self._stop(worker, self._restarting)
        self._stop(None, self._reloading[0] if self._reloading else None)
        self._files.close()


def as_our_error(error: BaseException) -> EdgefuseError:
    return error if isinstance(error, EdgefuseError) else EdgefuseError(f"{type(error).__name__}: {error}")
