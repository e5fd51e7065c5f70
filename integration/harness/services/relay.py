"""A TCP relay on loopback that a test can cut."""

import contextlib
import socket
import threading
from collections.abc import Callable

from harness.server import HOST


class Relay:
    """Passes connections to `port` on to `target`."""

    def __init__(self, target: int) -> None:
        self.target = target
        self._listener = socket.create_server((HOST, 0))
        self.port: int = self._listener.getsockname()[1]
        self._is_up = True
        self._trap: tuple[bytes, Callable[[Callable[[], None]], object]] | None = None
        self._open: set[socket.socket] = set()
        self._lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def down(self) -> None:
        """Closes every connection, and each new one."""
        with self._lock:
            self._is_up = False
            _shut(*self._open)

    def up(self) -> None:
        self._is_up = True

    def cut_at(self, request: bytes, then: Callable[[Callable[[], None]], object]) -> None:
        """The next connection to send these bytes gets no more answers. `then` is called with a function that
        passes them on, and afterwards the client's end is closed."""
        self._trap = request, then

    def close(self) -> None:
        self.down()
        _shut(self._listener)
        self._listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(near,), daemon=True).start()

    def _serve(self, near: socket.socket) -> None:
        with contextlib.suppress(OSError), near, socket.create_connection((HOST, self.target)) as far:
            with self._lock:
                if not self._is_up:
                    return
                self._open.add(near)
            is_cut = threading.Event()

            def passes(chunk: bytes) -> bool:
                trap = self._trap
                if trap is None or trap[0] not in chunk:
                    return True
                self._trap = None
                is_cut.set()
                trap[1](lambda: far.sendall(chunk))
                near.shutdown(socket.SHUT_RDWR)
                return False

            back = threading.Thread(
                target=_copy, args=(far, near, lambda _: not is_cut.is_set()), daemon=True
            )
            back.start()
            _copy(near, far, passes)
            back.join()
            with self._lock:
                self._open.remove(near)


def _copy(source: socket.socket, sink: socket.socket, passes: Callable[[bytes], bool]) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 16):
            if passes(chunk):
                sink.sendall(chunk)
    _shut(source, sink)


def _shut(*connections: socket.socket) -> None:
    for connection in connections:
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
