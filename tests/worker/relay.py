"""A relay between two Unix sockets in a private server's folder, which can lose an answer or fall silent."""

import contextlib
import os
import socket
import threading

from psycopg.conninfo import make_conninfo

_PORT = 7432


class Relay:
    def __init__(self, server, dsn):
        self.dsn = make_conninfo(dsn, port=_PORT)
        self.lose_answer_with = None
        """The first answer that holds these bytes is dropped, along with its connection."""
        self._server_path, self._path = (f"{server.folder}/.s.PGSQL.{port}" for port in (server.port, _PORT))
        self._sockets, self._silenced = [], set()
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._path)
        self._listener.listen()
        threading.Thread(target=self._accept, daemon=True).start()

    def go_half_open(self):
        """Today's connections stay open and carry nothing. New ones work."""
        self._silenced.update(self._sockets)

    def close(self):
        os.unlink(self._path)
        for end in (self._listener, *self._sockets):
            _hang_up(end)
            end.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, server = self._listener.accept()[0], socket.socket(socket.AF_UNIX)
                self._sockets += [client, server]
                server.connect(self._server_path)
                for arguments in ((client, server, False), (server, client, True)):
                    threading.Thread(target=self._pump, args=arguments, daemon=True).start()

    def _pump(self, source, sink, answers):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if answers and self.lose_answer_with and self.lose_answer_with in data:
                    self.lose_answer_with = None
                    break
                if source not in self._silenced:
                    sink.sendall(data)
        _hang_up(source)
        _hang_up(sink)


def _hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
