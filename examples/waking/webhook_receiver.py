"""A webhook that counts words. It needs `pip install standardwebhooks`.

python webhook_receiver.py SECRET_FILE [PORT]
"""

import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from standardwebhooks import Webhook, WebhookVerificationError


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        try:
            delivery = webhook.verify(body, dict(self.headers))
        except WebhookVerificationError:
            return self.send_error(401)
        words = sum(len(part.get("text", "").split()) for part in delivery["content"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"Words: {words}".encode())


webhook = Webhook(Path(sys.argv[1]).read_text().strip())
server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 8000), Receiver)
print(f"listening at http://127.0.0.1:{server.server_port}/", flush=True)
server.serve_forever()
