"""A web server that asks for a password, and a search for that password."""

import base64
import contextlib
import functools
import http.server
import threading

PASSWORD = "hunter2"


class _Guarded(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        if self.headers["Authorization"] == f"Basic {base64.b64encode(self.server.login).decode()}":
            self.answer()
            return
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="test"')
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_POST = do_GET

    def answer(self):
        super().do_GET()

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def guarded(folder, monkeypatch, password=PASSWORD, answer=None):
    """Gives its URL, credentials and all. `answer` takes a request in place of the files in `folder`."""
    handler = type("Handler", (_Guarded,), {"answer": answer}) if answer else _Guarded
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(handler, directory=folder)
    ) as web:
        web.login = f"me:{password}".encode()
        threading.Thread(target=web.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://me:{password}@127.0.0.1:{web.server_port}"
        finally:
            web.shutdown()


def leaks(folder):
    """The files below `folder` that have the password in their name or content."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [
        path for path in files if PASSWORD.encode() in bytes(path.relative_to(folder)) + path.read_bytes()
    ]
