"""botocore is the reference: what it signs with the stand-in must come out as with the real key."""

import hashlib
from urllib.parse import quote, urlsplit

import h11
import pytest
from botocore.auth import S3SigV4Auth, S3SigV4QueryAuth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.handlers import S3_SIGNING_NAMES
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.credentials.masking import Withheld
from sandbox_core.policy.masks import AwsPair
from tests.credentials.bench import HOST, Call, mask, opened

REAL = {
    "AWS_ACCESS_KEY_ID": "ASIAQ3EGTESTK5PLM7XW",
    "AWS_SECRET_ACCESS_KEY": "mV0tq/Zr81+LbNw3Kd7yHs5Xc2PaJe9TfUo4GiR6",
    "AWS_SESSION_TOKEN": "FwoGZXIvYXdzE//////////test+session/Token==",
}
KEY_ID, KEY, _ = REAL.values()


@pytest.fixture(scope="module")
def masked(tmp_path_factory):
    vault, masking = opened(tmp_path_factory.mktemp("vault"), REAL, *map(mask, REAL))
    return vault, list(masking.variables.values())


def signer_for(service):
    return S3SigV4Auth if service in S3_SIGNING_NAMES else SigV4Auth


def signed(keys, service="sts", path="/", params=None, body=b"", headers=None, signer=None):
    request = AWSRequest("POST", f"https://{HOST}{path}", headers, body, params)
    signer = signer or signer_for(service)
    auth = signer(Credentials(*keys), service, "eu-west-1")
    auth.add_auth(request)
    return request


def through(vault, request, **changes):
    prepared = request.prepare()
    target = urlsplit(prepared.url)._replace(scheme="", netloc="").geturl()
    headers = {**prepared.headers, **changes}
    return Call(vault, headers, [request.data], method="POST", target=target).sent


def assert_signed_with(keys, sent, request, service="sts"):
    auth = signer_for(service)(Credentials(*keys), service, "eu-west-1")
    del request.headers["Authorization"], request.headers["X-Amz-Security-Token"]
    if len(keys) > 2:
        request.headers["X-Amz-Security-Token"] = keys[2]
        assert sent.header("x-amz-security-token") == keys[2]
    statement = auth.string_to_sign(request, auth.canonical_request(request))
    assert f"Credential={keys[0]}/" in sent.header("authorization")
    assert sent.header("authorization").endswith(f"Signature={auth.signature(statement, request)}")
    assert sent.body == request.data


@given(
    service=st.sampled_from(["s3", "sts"]),
    path=st.text("ab/. +%é~", max_size=12).map(lambda text: "/x" + quote(text)),
    params=st.dictionaries(
        st.text("ab-é ", min_size=1, max_size=4), st.text("a+ /=&é", max_size=5)
    ),
    body=st.binary(max_size=20),
)
def test_a_request_is_signed_as_the_real_key_would_sign_it(masked, service, path, params, body):
    vault, stand_ins = masked
    request = signed(stand_ins, service, path, params, body, {"X-Amz-Meta-A": "two   spaces"})
    assert_signed_with(list(REAL.values()), through(vault, request), request, service)


def test_other_variables_pair_through_aws_pairs_and_the_key_id_may_be_plain(tmp_path):
    environ = {"ID": KEY_ID, "KEY": KEY}
    vault, masking = opened(tmp_path, environ, mask("KEY"), aws_pairs=(AwsPair("ID", "KEY"),))
    request = signed([KEY_ID, masking.variables["KEY"]])
    assert_signed_with([KEY_ID, KEY], through(vault, request), request)


def test_each_profile_of_a_credentials_file_signs_with_its_own_key(tmp_path):
    profiles = [(KEY_ID, KEY), ("AKIAOTHERPROFILE2345", KEY[::-1])]
    file = tmp_path / "credentials"
    form = "[p{0}]\naws_access_key_id = {0}\naws_secret_access_key = {1}\n"
    file.write_text("".join(form.format(*profile) for profile in profiles))
    vault, _ = opened(tmp_path, {}, mask(file, extract=r"secret_access_key = (\S+)"))
    for key_id, key in profiles:
        request = signed([key_id, vault.redact(key)])
        assert_signed_with([key_id, key], through(vault, request), request)


def test_the_signing_key_itself_is_never_sent(masked):
    vault, (_, key, token) = masked
    sent = Call(vault, {"X-Amz-Meta-Key": key, "X-Amz-Meta-Token": token}).sent
    assert sent.header("x-amz-meta-key") == key
    assert sent.header("x-amz-meta-token") == REAL["AWS_SESSION_TOKEN"]


def test_nothing_is_signed_for_another_host_or_over_plain_http(masked):
    vault, stand_ins = masked
    headers = dict(signed(stand_ins).headers)
    for options in ({"host": "other.test"}, {"tls": False}):
        sent = Call(vault, headers, method="POST", **options).sent
        assert sent.header("authorization") == headers["Authorization"]


def test_a_signature_that_leaves_out_the_host_is_refused(masked):
    vault, stand_ins = masked
    request = signed(stand_ins)
    with pytest.raises(Withheld, match="leaves out the host"):
        through(vault, request, Authorization=request.headers["Authorization"].replace("host;", ""))


def test_only_a_body_with_no_stated_hash_is_held_and_only_up_to_a_limit(masked):
    vault, stand_ins = masked

    def begin(length, **extra):
        headers = {
            **signed(stand_ins).headers,
            "Host": HOST,
            "Content-Length": str(length),
            **extra,
        }
        exchange = vault.exchange(HOST, 443, True)
        events = list(
            exchange.request(h11.Request(method="PUT", target="/", headers=[*headers.items()]))
        )
        return len(events), exchange.holds_request

    assert begin(1 << 30, **{"X-Amz-Content-SHA256": hashlib.sha256().hexdigest()}) == (1, False)
    assert begin(100) == (0, True)
    with pytest.raises(Withheld, match="over 16 MiB"):
        begin(1 << 30)


@pytest.mark.parametrize("kind", ["presigned", "streaming", "sigv4a"])
def test_what_cannot_be_signed_again_is_refused_or_passed_through(tmp_path, kind):
    def send(**settings):
        vault, masking = opened(tmp_path, REAL, *map(mask, REAL), **settings)
        keys = list(masking.variables.values())
        request = signed(keys, "s3", signer=S3SigV4QueryAuth if kind == "presigned" else None)
        changes = {
            "streaming": {"X-Amz-Content-SHA256": "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"},
            "sigv4a": {"Authorization": f"AWS4-ECDSA-P256-SHA256 Credential={keys[0]}/2026/s3"},
        }
        return keys[0], repr(through(vault, request, **changes.get(kind, {})).head)

    with pytest.raises(Withheld, match="cannot be signed again") as refusal:
        send()
    assert f"sigv4.{kind}" in refusal.value.fixes[0]
    key_id, head = send(sigv4_passthrough=frozenset([kind]))
    assert key_id in head and KEY_ID not in head


@pytest.mark.parametrize("service", [*S3_SIGNING_NAMES, "s3tables", "s3vectors", "s3files"])
def test_only_the_object_stores_sign_a_path_encoded_once(masked, service):
    vault, stand_ins = masked
    request = signed(stand_ins, service, "/tables/" + quote("arn:aws:s3tables:bucket/b", safe=""))
    assert_signed_with(list(REAL.values()), through(vault, request), request, service)
