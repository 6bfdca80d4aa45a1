"""Answers each connection with its job, its attempt and the size of what was sent to it."""

import os
import socketserver
import sys

WHO = "{ACCELBUS_JOB_ID}.{ACCELBUS_ATTEMPT}".format(**os.environ)


class Answer(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.read()
        try:
            while request == b"endless":
                self.wfile.write(bytes(65536))
        except OSError:
            open(f"{sys.argv[1]}/abandoned", "w").close()
            return
        self.wfile.write(f"{WHO} got {len(request)}".encode())


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 128


with Server(("127.0.0.1", int(os.environ["ACCELBUS_PORT_WEB"])), Answer) as server:
    with open(f"{sys.argv[1]}/serving-{WHO}", "w") as file:
        print(os.getpid(), file=file)
    server.serve_forever()
