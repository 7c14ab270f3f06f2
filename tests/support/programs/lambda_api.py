"""usage: lambda_api.py EVENT...

A mock of Lambda's runtime API on loopback. It starts AWS's runtime client, gives it each JSON event in turn,
freezes it between two of them, and prints the answers as a JSON list.
"""

import json
import os
import signal
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

events, answers = sys.argv[1:], []


class Api(BaseHTTPRequestHandler):
    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        assert self.path == "/2018-06-01/runtime/invocation/next"
        if answers:
            os.killpg(client.pid, signal.SIGSTOP)
            os.waitid(os.P_PID, client.pid, os.WSTOPPED)
            os.killpg(client.pid, signal.SIGCONT)
        headers = {
            "Lambda-Runtime-Aws-Request-Id": f"request-{len(answers)}",
            "Lambda-Runtime-Deadline-Ms": int(time.time() + 900) * 1000,
            "Lambda-Runtime-Invoked-Function-Arn": "test",
        }
        self.reply(200, events[len(answers)].encode(), headers)

    def do_POST(self):
        """The path ends in "response" or "error"."""
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answers.append({self.path.rsplit("/", 1)[1]: body})
        self.reply(202, b"{}", {})

    def log_message(self, *_):
        pass


server = HTTPServer(("127.0.0.1", 0), Api)
server.timeout = 1
# The client has no address of its own, but it would follow the proxy variables that Docker can add.
env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
env["AWS_LAMBDA_RUNTIME_API"] = f"127.0.0.1:{server.server_port}"
command = sys.executable, "-m", "awslambdaric", "lambda_function.handler"
client = subprocess.Popen(command, env=env, stdout=sys.stderr, start_new_session=True)
while len(answers) < len(events) and client.poll() is None:
    server.handle_request()
client.kill()
print(json.dumps(answers))
