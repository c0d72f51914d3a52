"""The session's authority in the system's trust stores, as commands see them."""

import os
import subprocess
from pathlib import Path

import pytest
import trustme
from cryptography import x509

from sandbox_core.credentials.certificates.authority import Authority
from sandbox_core.credentials.certificates.system_stores import stand_ins
from sandbox_core.credentials.certificates.trust import as_pem
from sandbox_core.host.certificate_bundles import SYSTEM_BUNDLES
from tests.credentials.test_clients import CLIENTS
from tests.support.live import Live, eventually
from tests.support.remote import program

DEBIANS = Path(SYSTEM_BUNDLES[0])
# Each has its bundle, the links to it, and the folders that its libraries search.
LAYOUTS = {
    "debian-and-alpine": ("/etc/ssl/certs/ca-certificates.crt", ["/etc/ssl/cert.pem"], []),
    "fedora": (
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
        ["/etc/pki/tls/certs/ca-bundle.crt"],
        ["/etc/pki/ca-trust/source/anchors"],
    ),
    "arch": (
        "/etc/ca-certificates/extracted/tls-ca-bundle.pem",
        ["/etc/ssl/certs/ca-certificates.crt", "/etc/ssl/cert.pem"],
        ["/etc/ca-certificates/trust-source/anchors", "/etc/ssl/certs"],
    ),
    "suse": (
        "/var/lib/ca-certificates/ca-bundle.pem",
        ["/etc/ssl/ca-bundle.pem"],
        ["/etc/pki/trust/anchors", "/var/lib/ca-certificates/openssl"],
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_systems_store_keeps_its_own_and_gains_the_authority(tmp_path, layout):
    bundle, links, folders = LAYOUTS[layout]
    root, chain = str(tmp_path.resolve() / "root"), Authority.generate().chain
    for folder in (*folders, *map(os.path.dirname, (bundle, *links))):
        os.makedirs(root + folder, exist_ok=True)
    Path(root + bundle).write_text("its own")
    for link in links:
        os.symlink(root + bundle, root + link)
    shown = stand_ins(tmp_path / "private", chain, b"java", root)

    def seen(path):
        (outer,) = (real for real in shown if Path(root + path).is_relative_to(real))
        return Path(shown[outer], Path(root + path).relative_to(outer))

    assert seen(bundle).read_text() == f"its own\n{as_pem(chain)}"
    assert all([f.read_text() for f in seen(d).glob("*.0")] == [as_pem(chain)] for d in folders)
    assert Path(root + bundle).read_text() == "its own"


def test_openssl_finds_a_users_own_authority_by_its_hash(tmp_path):
    ca = trustme.CA(organization_name="Ünï  CORP", organization_unit_name="Long " * 12)
    (tmp_path / "etc/ssl/certs").mkdir(parents=True)
    chain = x509.load_pem_x509_certificates(ca.cert_pem.bytes())
    (copy,) = stand_ins(tmp_path / "private", chain, b"", str(tmp_path)).values()
    argv = [program("openssl"), "x509", "-noout", "-subject_hash"]
    expected = subprocess.check_output(argv, input=as_pem(chain), text=True).strip()
    assert os.listdir(copy) == [f"{expected}.0"]


@pytest.mark.parametrize(
    "client",
    [
        "wget -qO- https://api.test/",
        "curl -sS https://api.test/",
        "curl -sS --cacert other.pem --capath /etc/ssl/certs https://api.test/",
        "java client.java",
    ],
)
def test_a_client_without_variables_trusts_the_proxy(laptop, net, client):
    name = client.split()[0]
    program("javac" if name == "java" else name)
    if not DEBIANS.is_file() or not program(name).startswith("/usr/bin/"):
        pytest.skip("needs a client that uses the system's store")
    net.web()
    before = DEBIANS.read_bytes()
    laptop.write("client.java", CLIENTS["java"][1])
    laptop.write("other.pem", trustme.CA().cert_pem.bytes().decode())
    assert "reached" not in net.outside(f"env -i {client}").stdout
    done = laptop.run(f"env -i {client}")
    assert "reached api.test" in done.stdout, done.stdout
    assert DEBIANS.read_bytes() == before


def test_a_store_that_a_rule_hides_stays_hidden(laptop):
    if not DEBIANS.is_file():
        pytest.skip("needs the system's store")
    look = f"grep -c BEGIN {DEBIANS}"
    assert laptop.run(look).returncode == 0
    laptop.sandbox("user", filesystem={"denyRead": [str(DEBIANS)]})
    assert "Permission denied" in laptop.run(look).stdout


def test_a_running_job_keeps_its_store_when_tls_begins_to_be_ended(world):
    if not DEBIANS.is_file():
        pytest.skip("needs the system's store")
    count = f"grep -c BEGIN {DEBIANS}"
    with Live(world) as live:
        before = int(live.run(count).output)
        job = f"until [ -e go ]; do sleep 0.05; done; {count} >n; mv n seen"
        live.works(f"({job}) >/dev/null 2>&1 &")
        world.sandbox("user", network={"tlsTerminate": {}})
        assert int(live.run(f"{count}; touch go").output) == before + 1
        eventually(world.path("seen").exists)
        assert world.path("seen").read_text() == f"{before}\n"
