"""A TCP proxy in front of the test's API server, which can let connections die without a word."""

import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Link:
    asked: float
    silenced: bool = False
    open: bool = True


class SilencingProxy:
    def __init__(self, target_port):
        self._target, self._links = ("127.0.0.1", target_port), []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def watches(self):
        """The connections on which the client has long been only listening."""
        return [link for link in self._links if link.open and time.monotonic() - link.asked > 4]

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        link = Link(time.monotonic())
        self._links.append(link)
        with client, socket.create_connection(self._target) as server, suppress(OSError):
            threading.Thread(target=self._answer, args=(server, client, link), daemon=True).start()
            while data := client.recv(65536):
                link.asked = time.monotonic()
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)
        link.open = False

    def _answer(self, server, client, link):
        with suppress(OSError):
            while data := server.recv(65536):
                if not link.silenced:
                    client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)
