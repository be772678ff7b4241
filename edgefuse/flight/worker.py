"""The supervisor's handle on its worker process."""

from __future__ import annotations

import ctypes
import json
import logging
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

from edgefuse.core.errors import EdgefuseError
from edgefuse.core.progress import Progress
from edgefuse.flight.mailbox import Mailbox
from edgefuse.flight.messages import Job, Reply

_START = (
    "import json, sys; sys.path[:] = sys.argv[2:]; "
    "from edgefuse.flight.worker_main import main; main(*json.loads(sys.argv[1]))"
)
_EXIT_WAIT_S = 5.0  # a process that is stuck in a driver call dies only when that returns
_STATUS_WAIT_S = 0.05  # its pipes close a moment before its exit status can be read
_PIPE_BYTES = 1 << 16
_MFD_CLOEXEC = 1  # of <sys/mman.h>: no other child inherits the memory


class WorkerLost(EdgefuseError):
    """The worker died, did not answer in time, or is not fit to go on."""


class Worker:
    """One thread starts and uses it, and must outlive it: the kernel kills it when that thread ends, even if hung.

    It takes one job at a time. Beside its replies it sends notes: log records and progress, as lines of JSON.
    """

    def __init__(self) -> None:
        with ExitStack() as ours, ExitStack() as theirs:
            jobs_memory, replies_memory = _memory("edgefuse-frames", ours), _memory("edgefuse-results", ours)
            their_jobs, our_jobs = _pipe(theirs, ours)
            our_replies, their_replies = _pipe(ours, theirs)
            self._notes, their_notes = _pipe(ours, theirs)
            handles = (jobs_memory, their_jobs, replies_memory, their_replies, their_notes)
            # The worker follows its callers from folder to folder, so it must not import from a relative one.
            import_paths = [os.path.join(working_folder(), path) for path in sys.path]
            command = [sys.executable, "-c", _START, json.dumps([os.getpid(), *handles]), *import_paths]
            self._process = subprocess.Popen(
                command, pass_fds=handles, stdin=subprocess.DEVNULL, start_new_session=True
            )
            self._handles = ours.pop_all()
        self.pid = self._process.pid
        self._jobs, self._replies = Mailbox(jobs_memory, our_jobs), Mailbox(replies_memory, our_replies)
        self._poll = select.poll()
        self._poll.register(our_replies, select.POLLIN)
        self._poll.register(self._notes, select.POLLIN)
        self._unfinished_note = b""
        self._number = 0
        self.due = 0.0  # when the reply now awaited is late

    def prepare(self, job: Job) -> None:
        """Copy a job to the shared memory. For a large frame this takes a while, which is not the worker's time."""
        self._number += 1
        self._ring = self._jobs.write(self._number, job, lend_arrays=True)

    def begin(self, limit_s: float) -> None:
        """Set the worker to the prepared job."""
        self.due = time.monotonic() + limit_s
        try:
            self._jobs.ring(self._ring)
        except BrokenPipeError:
            raise self._death() from None

    def reply(self, wait_s: float, progress: Progress | None = None) -> Reply | None:
        """Its reply, or None if that has not come yet. Raises WorkerLost once it is dead or overdue."""
        wait_s = max(0.0, min(wait_s, self.due - time.monotonic()))
        ready = dict(self._poll.poll(1000 * wait_s))
        if self._notes in ready:
            self._pass_on_notes(progress)
        if self._replies.pipe not in ready:
            self.check_alive()
            if time.monotonic() >= self.due:
                raise WorkerLost("the worker did not answer by its deadline")
            return None
        try:
            ring = self._replies.wait()
        except EOFError:
            raise self._death() from None
        if ring.number != self._number:
            raise WorkerLost(f"the worker answered request {ring.number} in place of {self._number}")
        reply: Reply = self._replies.read(ring)
        return reply

    def _pass_on_notes(self, progress: Progress | None) -> None:
        *lines, self._unfinished_note = (self._unfinished_note + os.read(self._notes, _PIPE_BYTES)).split(b"\n")
        for line in lines:
            note = json.loads(line)
            if "message" in note:
                logging.getLogger(note["logger"]).log(note["level"], "%s", note["message"])
            elif progress:
                progress(note["stage"], note["done"], note["total"])

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise self._death()

    def _death(self) -> WorkerLost:
        try:
            status = self._process.wait(_STATUS_WAIT_S)
        except subprocess.TimeoutExpired:
            return WorkerLost("the worker died")
        cause = f"exit status {status}" if status >= 0 else signal.strsignal(-status)
        return WorkerLost(f"the worker died ({cause})")

    def stop(self) -> None:
        with self._handles:
            self._process.kill()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_WAIT_S)
            self._jobs.unmap()
            self._replies.unmap()


def working_folder() -> str:
    """This process's, named so that another process can enter it."""
    try:
        return os.getcwd()
    except OSError:  # it has been removed
        return f"/proc/{os.getpid()}/cwd"


def _memory(name: str, owner: ExitStack) -> int:
    """A memfd, from the C library: the portable builds of Python that uv and others install have no os.memfd_create."""
    handle: int = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if handle < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    owner.callback(os.close, handle)
    return handle


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    reading, writing = os.pipe()
    reader.callback(os.close, reading)
    writer.callback(os.close, writing)
    return reading, writing
