"""Keeps child processes running. It forks them, so that they share its memory, and so it must have no threads."""

import faulthandler
import gc
import logging
import mmap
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
FROZEN_ROUNDS = 90
"""A child is frozen if none of its Python threads has run for this many rounds. A library that blocks with the
interpreter lock held does that, and stops a worker's own watchdog too. Rounds are counted in place of seconds, so that
a pause of all the processes together makes none of them look frozen."""
_ROUND_SECONDS = 1
_HEARTBEAT_SECONDS = 3
_PRINT_STACKS = signal.SIGUSR1
_STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}

log = logging.getLogger(__name__)


class Supervisor:
    def __init__(self, programs: Mapping[str, Callable[[], None]]) -> None:
        self._programs = programs
        self._running: dict[str, BaseProcess] = {}
        self._silent_rounds = {name: mmap.mmap(-1, 1) for name in programs}
        """One byte of shared memory for each child. The supervisor counts it up, and the child sets it to zero."""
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
                self._dismiss_frozen()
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
        self._silent_rounds[name][0] = 0
        arguments = (self._programs[name], self._silent_rounds[name])
        child = multiprocessing.get_context("fork").Process(target=_live, args=arguments, name=name)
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

    def _dismiss_frozen(self) -> None:
        for name, child in list(self._running.items()):
            self._silent_rounds[name][0] += 1
            if self._silent_rounds[name][0] >= FROZEN_ROUNDS and child.is_alive() and child.pid:
                log.error("The process %s is frozen; starting it again. Please report the stacks that follow", name)
                os.kill(child.pid, _PRINT_STACKS)
                self._leaving.append((time.monotonic() + _ROUND_SECONDS, self._running.pop(name)))

    def _dismiss_all(self) -> None:
        for child in self._running.values():
            child.terminate()
            self._leaving.append((time.monotonic() + STOP_SECONDS, child))
        self._running.clear()


def _live(program: Callable[[], None], silent_rounds: mmap.mmap) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the supervisor passes it on.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    faulthandler.register(_PRINT_STACKS)
    threading.Thread(target=_heartbeat_until_orphaned, args=(silent_rounds,), daemon=True).start()
    program()
    sys.stderr.flush()
    os._exit(0)


def _heartbeat_until_orphaned(silent_rounds: mmap.mmap) -> None:
    if parent := multiprocessing.parent_process():
        while parent.is_alive():
            silent_rounds[0] = 0
            parent.join(_HEARTBEAT_SECONDS)
        os._exit(1)
