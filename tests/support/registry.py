"""A container registry with one image, spread over three hosts as the large ones are."""

import gzip
import hashlib
import json
import platform
from base64 import b64encode
from pathlib import Path

from tests.support.world import SECRET

REGISTRY, TOKENS, LAYERS = "registry.test", "tokens.test", "layers.test"
LOGIN = b64encode(f"dev:{SECRET}".encode()).decode()
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def serve_registry(laptop):
    """Anyone may pull `open`, and only LOGIN may pull `private`."""
    layer = Path(laptop.image).read_bytes()
    rootfs = {"type": "layers", "diff_ids": [_digest(layer)]}
    architecture = "arm64" if platform.machine() == "aarch64" else "amd64"
    config = json.dumps({"architecture": architecture, "os": "linux", "rootfs": rootfs}).encode()
    blobs = {}

    def described(kind, content):
        blobs[_digest(content)] = content
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}

    parts = {
        "config": described("config.v1+json", config),
        "layers": [described("layer.v1.tar+gzip", gzip.compress(layer, 1))],
    }
    manifest = json.dumps({"schemaVersion": 2, "mediaType": _MANIFEST, **parts}).encode()

    def app(request):
        path, given = request.path.partition("?")[0], request.headers["Authorization"]
        last = path.rpartition("/")[2]
        if request.host == TOKENS:
            if request.method != "GET" or given not in (None, f"Basic {LOGIN}"):
                return 401, {}, "{}"
            return json.dumps({"token": "member" if given else "guest"})
        if request.host != REGISTRY:
            return blobs.get(last, f"reached {request.host}")
        if given not in ("Bearer member", *["Bearer guest"] * ("/private/" not in path)):
            challenge = f'Bearer realm="https://{TOKENS}/token",service="{REGISTRY}"'
            return 401, {"WWW-Authenticate": challenge}, "{}"
        if "/blobs/" in path:
            return 307, {"Location": f"https://{LAYERS}/store/{last}?signature=1"}, ""
        headers = {"Content-Type": _MANIFEST, "Docker-Content-Digest": _digest(manifest)}
        return 200, headers, manifest

    for name in (TOKENS, LAYERS):
        laptop.name(name)
    laptop.web(app)
