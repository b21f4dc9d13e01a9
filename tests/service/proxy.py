"""A proxy on loopback that makes a real S3 server refuse requests, or speak TLS."""

import ssl
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit


@contextmanager
def proxy(upstream, refuse=lambda method, path: None, certificate=None):
    """Yields its URL. `refuse` may return a status and an S3 error code to answer with."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def forward(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := refuse(self.command, self.path):
                status, answer = refusal[0], f"<Error><Code>{refusal[1]}</Code></Error>".encode()
            else:
                headers = {key: value for key, value in self.headers.items() if key != "Expect"}
                with closing(HTTPConnection(urlsplit(upstream).netloc)) as connection:
                    connection.request(self.command, self.path, body, headers)
                    response = connection.getresponse()
                    status, answer = response.status, response.read()
            self.send_response(status)
            self.send_header("Content-Length", str(len(answer)))
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(answer)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        if certificate:
            certificate.configure_cert(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
            listener.socket = context.wrap_socket(listener.socket, server_side=True)
        Thread(target=listener.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http{'s' * bool(certificate)}://127.0.0.1:{listener.server_port}"
        finally:
            listener.shutdown()
