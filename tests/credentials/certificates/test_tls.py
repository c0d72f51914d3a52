import ssl
from contextlib import suppress
from pathlib import Path

import pytest
import trustme

from sandbox_core.policy.hosts import HostPattern
from sandbox_core.policy.masks import TlsTermination
from tests.credentials.bench import HOST, TOKEN, mask, opened


def handshake(client_context, server_context, name):
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = client_context.wrap_bio(down, up, server_hostname=name)
    server = server_context.wrap_bio(up, down, server_side=True)
    for side in (client, server, client, server):
        with suppress(ssl.SSLWantReadError):
            side.do_handshake()
    return client.version()


def trusting(file):
    context = ssl.create_default_context(cafile=file)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # the default from Python 3.13
    return context


def serving(authority, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


def saved(blob, path):
    blob.write_to_path(path)
    return str(path)


@pytest.mark.parametrize("name", [HOST, "192.0.2.7", "2001:db8::1", "a" * 63 + ".b_c.test"])
def test_a_client_with_the_bundle_trusts_the_proxy_for_that_name_alone(tmp_path, name):
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T"))
    client = trusting(masking.trust["SSL_CERT_FILE"])
    assert handshake(client, vault.server_context(name), name)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(client, vault.server_context(name), "other.test")


def test_tls_ends_only_where_a_secret_may_go_unless_told_otherwise(tmp_path):
    def ended(**tls):
        vault, _ = opened(tmp_path, {"T": TOKEN}, mask("T"), tls=TlsTermination(**tls))
        return [host for host in (HOST, "a.test", "pinned.test") if vault.ends_tls(host, 443)]

    assert ended() == [HOST]
    assert ended(everywhere=True, exclude=(HostPattern("pinned.test"),)) == [HOST, "a.test"]


def test_an_excluded_inject_host_is_reported(tmp_path):
    tls = TlsTermination(exclude=(HostPattern("*.test"),))
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T"), tls=tls)
    assert not vault.ends_tls(HOST, 443) and "excludeDomains" in str(masking.problems[0])


@pytest.mark.parametrize("way", ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_DIR", "setting"])
def test_the_users_own_authorities_hold_on_both_sides(tmp_path, way):
    company = trustme.CA()
    file = saved(company.cert_pem, tmp_path / "0a1b2c3d.0")
    environ = {"T": TOKEN, way: str(tmp_path) if way == "SSL_CERT_DIR" else file}
    tls = TlsTermination(extra_ca_certs=(file,) if way == "setting" else ())
    vault, masking = opened(tmp_path, environ, mask("T"), tls=tls)
    for client in (vault.client_context(), trusting(masking.trust["CURL_CA_BUNDLE"])):
        assert handshake(client, serving(company, HOST), HOST)


def test_the_real_server_is_verified(tmp_path):
    company = trustme.CA()
    environ = {"T": TOKEN, "SSL_CERT_FILE": saved(company.cert_pem, tmp_path / "ca.pem")}
    vault, _ = opened(tmp_path, environ, mask("T"))
    impostors = serving(trustme.CA(), HOST), serving(company, "b.test"), vault.server_context(HOST)
    for server in impostors:
        with pytest.raises(ssl.SSLCertVerificationError):
            handshake(vault.client_context(), server, HOST)


@pytest.mark.parametrize("key_type", [trustme.KeyType.RSA, trustme.KeyType.ECDSA])
def test_the_users_own_ca_signs_and_its_key_is_hidden(tmp_path, key_type):
    own = trustme.CA(key_type=key_type)
    certificate = saved(own.cert_pem, tmp_path / "ca.pem")
    key = saved(own.private_key_pem, tmp_path / "ca.key")
    tls = TlsTermination(ca_cert=certificate, ca_key=key)
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T"), tls=tls)
    assert handshake(trusting(certificate), vault.server_context(HOST), HOST)
    assert (list(masking.denied_files), masking.problems) == ([key], ())


@pytest.mark.parametrize("fault", ["another key", "not PEM", "absent"])
def test_an_unusable_ca_is_reported_and_the_sessions_own_stands_in(tmp_path, fault):
    key = tmp_path / "ca.key"
    if fault != "absent":
        key.write_bytes(b"junk" if fault == "not PEM" else trustme.CA().private_key_pem.bytes())
    tls = TlsTermination(ca_cert=saved(trustme.CA().cert_pem, tmp_path / "ca.pem"), ca_key=str(key))
    vault, masking = opened(tmp_path, {"T": TOKEN}, mask("T"), tls=tls)
    assert "caKeyPath" in str(masking.problems[0])
    assert handshake(trusting(masking.trust["SSL_CERT_FILE"]), vault.server_context(HOST), HOST)


def test_no_key_or_secret_is_left_where_the_sandbox_reads(tmp_path):
    both = saved(
        trustme.CA().issue_cert(HOST).private_key_and_cert_chain_pem, tmp_path / "both.pem"
    )
    (tmp_path / "token").write_text(TOKEN)
    vault, masking = opened(tmp_path, {"SSL_CERT_FILE": both}, mask(tmp_path / "token"))
    vault.server_context(HOST)
    files = [path for path in (tmp_path / "public").rglob("*") if path.is_file()]
    assert Path(masking.trust["SSL_CERT_FILE"]) in files
    for content in map(Path.read_bytes, files):
        assert b"PRIVATE KEY" not in content and TOKEN.encode() not in content
