"""Applications for `net.web` that accept only the real secret."""

import hashlib
import re
import subprocess
from base64 import b64encode
from email import message_from_bytes

from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from tests.credentials.bench import TOKEN


def echoing(request):
    """Says whether the token was the real one, and repeats it."""
    given = request.headers["Authorization"] or ""
    return f"{'welcome' if TOKEN in given else 'stranger'} {given}\n"


def git_host(world, root):
    def app(request):
        if (
            request.headers["Authorization"]
            != f"Basic {b64encode(f'git:{TOKEN}'.encode()).decode()}"
        ):
            return 401, {"WWW-Authenticate": 'Basic realm="git"'}, ""
        path, _, query = request.path.partition("?")
        cgi = {
            "GIT_PROJECT_ROOT": str(root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "git",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
        }
        output = subprocess.check_output(
            ["git", "http-backend"], input=request.body, env={**world.env, **cgi}
        )
        head, _, body = output.partition(b"\r\n\r\n")
        return 200, dict(message_from_bytes(head)), body

    return app


class Bucket:
    """Stores objects as S3 does. botocore's signer, given the real key, judges each request."""

    KEY_ID = "AKIAQ7RZ2M4XW6TB3NVD"
    KEY = "t8Vq/Lm2Xc+Rb7Zk1Hs9Jd4Wn6Pf0Ty3Ga5Ue/Ko"
    SESSION = "FwoGZXIvYXdzEJr//////////wEaDPq7+Lk2Vb9Xs4Tn1Mc=="

    def __init__(self, session=None):
        self.objects = {}
        self._session = session

    def __call__(self, request):
        if not self._is_signed(request):
            return 403, {}, "<Error><Code>SignatureDoesNotMatch</Code></Error>"
        path, _, query = request.path.partition("?")
        if request.method == "PUT":
            chunked = "aws-chunked" in request.headers.get("Content-Encoding", "")
            self.objects[path] = _unchunked(request.body) if chunked else request.body
            return ""
        if "list-type=2" in query:
            return f"<ListBucketResult><KeyCount>{len(self.objects)}</KeyCount></ListBucketResult>"
        body = self.objects[path]
        if asked := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("Range", "")):
            first, last = int(asked[1]), min(int(asked[2]), len(body) - 1)
            return (
                206,
                {"Content-Range": f"bytes {first}-{last}/{len(body)}"},
                body[first : last + 1],
            )
        return body

    def _is_signed(self, request):
        given = request.headers
        parts = dict(re.findall(r"(\w+)=([^,]+)", given["Authorization"]))
        headers = {name: given[name] for name in parts["SignedHeaders"].split(";")}
        signed = AWSRequest(request.method, f"https://{request.host}{request.path}", headers)
        signed.context["timestamp"] = given["X-Amz-Date"]
        signer = S3SigV4Auth(Credentials(self.KEY_ID, self.KEY), "s3", "eu-west-1")
        statement = signer.string_to_sign(signed, signer.canonical_request(signed))
        payload = given["X-Amz-Content-SHA256"]
        return (
            parts["Credential"] == signer.scope(signed)
            and parts["Signature"] == signer.signature(statement, signed)
            and given["X-Amz-Security-Token"] == self._session
            and ("UNSIGNED" in payload or payload == hashlib.sha256(request.body).hexdigest())
        )


def _unchunked(body):
    size, _, rest = body.partition(b"\r\n")
    length = int(size, 16)
    return rest[:length] + _unchunked(rest[length + 2 :]) if length else b""
