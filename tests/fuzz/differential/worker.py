"""Checks cases in another process, so that a campaign outlives a crash or an endless loop."""

import functools
import multiprocessing
import signal
import time

from .check import Outcome, check, expect

_expect = functools.lru_cache(maxsize=1)(expect)


def _serve(connection, patience, most_wgsl):
    while True:
        case, device, mode = connection.recv()
        signal.setitimer(signal.ITIMER_PROF, patience)
        connection.send((check(case, _expect(case), device, mode, most_wgsl), time.process_time()))


class Checker:
    CASES_A_PROCESS = 5000  # Devices keep the kernels that they have compiled.

    def __init__(self, patience, most_wgsl=None):
        self._limits = patience, most_wgsl
        self._past_seconds = 0.0

    def __enter__(self):
        context = multiprocessing.get_context("spawn")
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, *self._limits))
        self._process.start()
        theirs.close()
        self._served, self._seconds = 0, 0.0
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.join()
        self._past_seconds += self._seconds

    def _restart(self):
        self.__exit__()
        self.__enter__()

    def check(self, case, device, mode):
        self._served += 1
        if self._served > self.CASES_A_PROCESS:
            self._restart()
        self._connection.send((case, device, mode))
        try:
            outcome, self._seconds = self._connection.recv()
        except EOFError:
            self._process.join()
            status = self._process.exitcode
            outcome = Outcome("hang" if status == -signal.SIGPROF else "crash", f"exit status {status}")
            self._restart()
        return outcome

    def seconds(self):
        """Of processor time, here and in the other process."""
        return time.process_time() + self._past_seconds + self._seconds
