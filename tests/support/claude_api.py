"""A Messages API on loopback whose replies a test supplies, one content block at a time."""

import json
import queue
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# Claude Code asks for a summary with these words, with or without tools on offer.
_COMPACTION = "create a detailed summary of the conversation"


@dataclass(frozen=True)
class Result:
    """What the model is shown after one tool call. `text` includes context added by hooks."""

    text: str
    failed: bool
    seconds: float


class Dialogue:
    """The model's side of one agent: blocks to say, and the results that came back."""

    def __init__(self):
        self.blocks = queue.Queue()
        self.results = queue.Queue()
        self.messages = []
        self._pending = None
        self._sent_at = 0.0

    def reply(self, request):
        self.messages = request["messages"]
        if self._pending:
            self.results.put(self._result())
        block = self.blocks.get()
        self._pending, self._sent_at = block.get("id"), time.monotonic()
        return block

    def _result(self):
        seconds = time.monotonic() - self._sent_at
        last_turn = max(i for i, m in enumerate(self.messages) if m["role"] == "assistant")
        shown = self.messages[last_turn + 1 :]
        failed = any(block.get("is_error") for m in shown for block in _blocks_of(m["content"]))
        return Result(text_of(shown), failed, seconds)


class ScriptedApi(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.main = Dialogue()
        self.subagents = {}  # by the prompt that started each
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def reply(self, request):
        if not request.get("tools") or _COMPACTION in text_of(request["messages"][-2:]):
            return {"type": "text", "text": "<summary>A test.</summary>"}
        opening = text_of(request["messages"][:1])
        matching = (dialogue for prompt, dialogue in self.subagents.items() if prompt in opening)
        return next(matching, self.main).reply(request)

    def handle_error(self, request, client_address):
        """Tests kill Claude Code in the middle of a request."""

    def close(self):
        for dialogue in (self.main, *self.subagents.values()):
            dialogue.blocks.put({"type": "text", "text": "closed"})
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not request.get("stream"):
            self.send_error(404)
            return
        events = _events(self.server.reply(request), request["model"])
        body = "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format, *args):
        """Keep the access log off stderr."""


def text_of(messages):
    blocks = [block for message in messages for block in _blocks_of(message["content"])]
    parts = [part for block in blocks for part in _blocks_of(block.get("content", [block]))]
    return "\n".join(part.get("text", "") for part in parts)


def _blocks_of(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _events(block, model):
    """The server-sent events of a reply that holds one content block."""
    if block["type"] == "tool_use":
        start, stop_reason = {**block, "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        start, stop_reason = {**block, "text": ""}, "end_turn"
        delta = {"type": "text_delta", "text": block["text"]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{time.time_ns()}", "type": "message", "role": "assistant", "content": []}
    yield {"type": "message_start", "message": {**message, "model": model, "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": start}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}
