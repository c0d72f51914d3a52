"""An MCP server with one tool, `run`, which gives the output of a shell script."""

import json
import subprocess
import sys

TOOL = {"name": "run", "inputSchema": {"type": "object"}}


def result(method, params):
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "test", "version": "1"}}
        return {"result": {"protocolVersion": params["protocolVersion"], **about}}
    if method == "tools/list":
        return {"result": {"tools": [TOOL]}}
    if method == "tools/call":
        script = f"exec 2>&1; echo ran; {params['arguments']['script']}"
        done = subprocess.run(script, shell=True, input="", stdout=subprocess.PIPE, text=True)
        return {"result": {"content": [{"type": "text", "text": done.stdout}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin):
        if "id" in message:
            reply = result(message["method"], message.get("params"))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
