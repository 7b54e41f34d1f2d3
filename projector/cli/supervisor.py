"""Keeps child processes running. It forks them, so that they share its memory, and so it must have no threads."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

STOP_SECONDS = 8
_ROUND_SECONDS = 1
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, programs: Mapping[str, Callable[[], None]]) -> None:
        self._programs = programs
        self._running: dict[str, BaseProcess] = {}
        self._leaving: list[tuple[float, BaseProcess]] = []
        self._stopping = False
        self._stop_signal, self._send_stop = multiprocessing.Pipe(duplex=False)

    def run(self, outdated: Callable[[], bool], each_round: Callable[[], object]) -> None:
        """Until SIGTERM or SIGINT. When `outdated`, new children start, and the old finish what they are doing."""
        for number in _STOP_SIGNALS:
            signal.signal(number, self._stop)
        gc.freeze()  # Or the children's collectors would write to, and so copy, every shared page.
        try:
            while not self._stopping:
                for name in self._programs.keys() - self._running.keys():
                    self._start(name)
                wait([self._stop_signal, *(child.sentinel for child in self._running.values())], _ROUND_SECONDS)
                self._reap()
                each_round()
                if outdated():
                    self._dismiss_all()
        finally:
            self._dismiss_all()
            while self._leaving:
                wait([child.sentinel for _, child in self._leaving], 0.25)
                self._reap()

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._send_stop.send_bytes(b"")  # Python resumes a wait that a signal has interrupted.

    def _start(self, name: str) -> None:
        child = multiprocessing.get_context("fork").Process(target=_live, args=(self._programs[name],), name=name)
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        child.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self._running[name] = child

    def _reap(self) -> None:
        for name, child in list(self._running.items()):
            if not child.is_alive() and not self._stopping:
                log.error("The process %s ended with status %s; starting it again", name, child.exitcode)
                del self._running[name]
                time.sleep(1)
        for deadline, child in self._leaving:
            if time.monotonic() > deadline:
                child.kill()
        self._leaving = [(deadline, child) for deadline, child in self._leaving if child.is_alive()]

    def _dismiss_all(self) -> None:
        for child in self._running.values():
            child.terminate()
            self._leaving.append((time.monotonic() + STOP_SECONDS, child))
        self._running.clear()


def _live(program: Callable[[], None]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the supervisor passes it on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    program()
    sys.stderr.flush()
    os._exit(0)


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
