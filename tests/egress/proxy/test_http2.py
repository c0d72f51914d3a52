"""HTTP/2 where the proxy ends TLS, between real clients and real servers: gRPC's and Node's."""

import hashlib
import json
import os
import subprocess

import pytest

from tests.credentials.bench import TOKEN, entry
from tests.credentials.test_clients import AWS_VARIABLES
from tests.support.remote import program

GRPC_SERVER = """
import sys, grpc
from concurrent.futures import ThreadPoolExecutor

def login(request, context):
    given = dict(context.invocation_metadata()).get("authorization", "")
    if given != sys.argv[2]:
        context.abort(grpc.StatusCode.UNAUTHENTICATED, "stranger")
    if request == b"compressed":
        context.set_compression(grpc.Compression.Gzip)
    context.set_trailing_metadata([("echo", given)])
    return b"welcome %s " % given.encode() * 20

methods = {
    "Login": grpc.unary_unary_rpc_method_handler(login),
    "Chat": grpc.stream_stream_rpc_method_handler(lambda requests, context: requests),
    "Echo": grpc.unary_unary_rpc_method_handler(lambda request, context: request),
    "Delete": grpc.unary_unary_rpc_method_handler(lambda request, context: b"deleted"),
}
handlers = [grpc.method_handlers_generic_handler("app", methods)]
server = grpc.server(ThreadPoolExecutor(8), handlers)
pem = open(sys.argv[1], "rb").read()
server.add_secure_port("0.0.0.0:443", grpc.ssl_server_credentials([(pem, pem)]))
server.start()
print(flush=True)
server.wait_for_termination()
"""
GRPC_CLIENT = """
import json, os, queue, grpc
channel = grpc.secure_channel("api.test:443", grpc.ssl_channel_credentials())
token, seen = os.environ["API_TOKEN"], {}
for kind in (b"plain", b"compressed"):
    reply, call = channel.unary_unary("/app/Login").with_call(
        kind, metadata=[("authorization", token)])
    assert reply == b"welcome %s " % token.encode() * 20, reply
    assert dict(call.trailing_metadata())["echo"] == token
for method in ("Login", "Delete"):
    try:
        channel.unary_unary("/app/" + method)(b"")
    except grpc.RpcError as error:
        seen[method] = f"{error.code().name} {error.details()}"

# Each message waits for the answer to the one before, which ends as the secret begins.
said = queue.SimpleQueue()
answers = channel.stream_stream("/app/Chat")(iter(said.get, None), timeout=100)
for message in (b"one g", b"", b"two ghp_"):
    said.put(message)
    assert next(answers) == message
large = os.urandom(3 << 20)
calls = [channel.unary_unary("/app/Echo").future(m) for m in [large] * 3 + [b"small"] * 300]
assert [call.result() for call in calls] == [large] * 3 + [b"small"] * 300
said.put(None)
assert list(answers) == [] and answers.code() == grpc.StatusCode.OK
print(json.dumps(seen))
"""
WEB_SERVER = """
const pem = fs.readFileSync(process.argv[1]);
const options = {key: pem, cert: pem, settings: {maxConcurrentStreams: 120}};
const demands = {requestCert: true, rejectUnauthorized: true};
const app = (request, reply) => {
  if (request.url == "/endless") return fs.createReadStream("/dev/zero").pipe(reply);
  if (request.url == "/unread") return reply.write("waiting");
  if (request.url == "/crash") return reply.write("part", () => request.stream.session.destroy());
  if (request.url == "/last") {
    request.stream.session.close();
    return setTimeout(() => reply.end("finished"), 100);
  }
  const hash = require("crypto").createHash("sha256");
  request.on("data", data => hash.update(data)).on("end", () => reply.end(
    `${request.httpVersion} ${request.headers.authorization == process.argv[2]} ` +
    `${request.headers.authorization} ${hash.digest("hex")}\\n`));
};
http2.createSecureServer({...options, ...demands}, app).listen(8443);
http2.createSecureServer({...options, allowHTTP1: true}, app).listen(443, () => console.log());
"""
NODE_CLIENT = """
const session = require("http2").connect("https://api.test", {maxSessionMemory: 200});
const get = (path, headers) => new Promise(done => {
  let text = "";
  const stream = session.request({":path": path, ...headers});
  stream.on("response", head => text += head[":status"] + " ").on("data", data => text += data);
  stream.on("error", error => text += " " + error.code).on("close", () => done(text));
});
(async () => { %s; session.destroy(); })();
"""


@pytest.fixture
def serve(world, net):
    """Starts a server on api.test, which gets a masked token and has a rule on requests."""
    world.env["API_TOKEN"] = TOKEN
    denied = {"domain": "api.test", "path": "/app/Delete"}
    network = {"allowedDomains": ["api.test", "other.test"], "deny": [denied]}
    world.sandbox("user", credentials={"envVars": [entry("API_TOKEN")]}, network=network)
    pem = world.base / "server.pem"
    net.ca.issue_cert("api.test").private_key_and_cert_chain_pem.write_to_path(pem)

    def start(*argv):
        argv = [*net.remote.as_root, *argv, pem, TOKEN]
        server = net.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, env=world.env))
        net.callback(server.kill)
        assert server.stdout.readline()

    return start


@pytest.fixture
def site(world, serve):
    serve(program("node"), "-e", WEB_SERVER)
    return world


def node(world, script):
    world.write("client.js", NODE_CLIENT % script)
    return world.run("timeout 100 node client.js").stdout


def test_grpc_calls_stream_and_are_masked_and_judged(world, serve):
    serve("python", "-c", GRPC_SERVER)
    world.write("client.py", GRPC_CLIENT)
    done = world.run("python client.py")
    assert done.returncode == 0 and TOKEN not in done.stdout, done.stdout
    seen = json.loads(next(line for line in done.stdout.splitlines() if line.startswith("{")))
    assert seen["Login"] == "UNAUTHENTICATED stranger"
    assert seen["Delete"].startswith("PERMISSION_DENIED pinfold: refused to send POST")


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_both_versions_are_masked_judged_and_counted_alike(site, version):
    site.path("large").write_bytes(body := os.urandom(5 << 20))
    curl = f'curl -sS --http{version} -H "Authorization: $API_TOKEN" https://api.test'
    script = f"{curl}/ -T large; {curl}/app/Delete -T large; {curl}/ -H 'Host: other.test'"
    output = site.run(f"echo $API_TOKEN; {script}").stdout
    stand_in, sent = output.splitlines()[:2]
    assert sent.startswith(version) and TOKEN not in output
    assert sent.endswith(f" true {stand_in} {hashlib.sha256(body).hexdigest()}")
    assert "refused to send PUT" in output and "names another host, other.test" in output
    log = map(json.loads, site.pinfold("log", "--json").stdout.splitlines())
    traffic = [record for record in log if record["kind"] == "traffic"]
    assert 5 << 20 < sum(record["sent"] for record in traffic) < 6 << 20
    assert traffic[0]["secrets"] == ["API_TOKEN"]


def test_a_refused_stalled_or_cancelled_stream_leaves_the_others_alone(site):
    output = node(
        site,
        """
        const stalled = session.request({":path": "/endless"}).pause();
        console.log(await get("/app/Delete"), await get("/", {":authority": "other.test"}));
        const many = await Promise.all(Array.from({length: 400}, () => get("/")));
        console.log("served", many.filter(text => text.startsWith("200 2.0")).length);
        for (let turn = 0; turn < 20; turn++) await new Promise(done => {
          const stream = session.request({":path": "/endless"});
          stream.once("data", () => stream.close(8)).on("close", done);
        });
        let size = 0;
        stalled.resume();
        await new Promise(done => stalled.on("data", d => (size += d.length) > 4e7 && done()));
        console.log("resumed")
        """,
    )
    assert output.count("403 pinfold: refused") == 2, output
    assert "served 400\nresumed\n" in output, output


def test_a_reply_outlasts_the_servers_goaway_and_a_cut_one_fails(site):
    script = 'session.on("goaway", () => console.log("told")); console.log(await get("/last"))'
    assert node(site, script) == "told\n200 finished\n"
    assert site.run("curl -sS --http2 https://api.test/crash").returncode != 0


def test_a_body_must_have_its_stated_length(site):
    script = 'console.log(await get("/", {"content-length": "%d"}))'
    assert node(site, script % 0).startswith("200")
    assert "400 pinfold: the body is not of the stated length" in node(site, script % 5)


@pytest.mark.parametrize("how", ["unfinished", "unread"])
def test_bodies_that_wait_for_a_signature_pass_up_to_a_limit(site, how):
    site.env |= AWS_VARIABLES
    site.sandbox("user", credentials={"envVars": [*map(entry, AWS_VARIABLES)]})
    script = """
        const scope = `${process.env.AWS_ACCESS_KEY_ID}/20270101/eu/sts/aws4_request`;
        const authorization = `AWS4-HMAC-SHA256 Credential=${scope},SignedHeaders=host,Signature=0`;
        const head = {":method": "POST", "x-amz-date": "20270101T000000Z", authorization};
        const post = (end, path = "/") => new Promise(done => {
          const stream = session.request({...head, ":path": path});
          stream.on("data", data => done(`${data}`))[end ? "end" : "write"](Buffer.alloc(15 << 20));
        });
        for (let n = 0; n < 5; n++) console.log(await post(true));
        """
    unfinished = "console.log(await Promise.race([1, 2, 3, 4, 5].map(() => post(false))))"
    unread = 'for (let n = 0; n < 5; n++) console.log(await post(true, "/unread"))'
    output = node(site, script + (unfinished if how == "unfinished" else unread))
    assert output.count(hashlib.sha256(bytes(15 << 20)).hexdigest()) == 5
    assert "Signature=0 " not in output
    assert "over 64 MiB of bodies wait" in output, output


def test_a_server_that_cannot_be_verified_is_named_over_http2(world, net, serve):
    net.remote.serve(443, lambda connection: None, net.context("other.test"))
    assert "502 pinfold: TLS with api.test:443 failed" in node(world, 'console.log(await get("/"))')


@pytest.mark.parametrize(
    "client",
    [
        "curl -sS --cacert ca.pem --capath . https://api.test/",
        """env -i "$(command -v node)" -e 'tls.connect(443, "api.test")'""",
        "curl -sS https://api.test:8443/",
    ],
    ids=["own-list", "own-list-and-no-alert", "client-certificate"],
)
def test_what_cannot_work_names_the_way_out(site, net, client):
    site.write("ca.pem", net.ca_file.read_text())
    done = site.run(client)
    assert done.returncode and done.stdout.count("tlsTerminate.excludeDomains") == 1, done.stdout


def test_the_way_out_works(world, net):
    net.web()
    world.env["API_TOKEN"] = TOKEN
    tls = {"excludeDomains": ["api.test"], "onlyWhereNeeded": True}
    network = {"allowedDomains": ["api.test"], "tlsTerminate": tls}
    world.sandbox("user", credentials={"envVars": [entry("API_TOKEN")]}, network=network)
    world.write("ca.pem", net.ca_file.read_text())
    assert "reached" in world.run("curl -sS --cacert ca.pem --capath . https://api.test/").stdout
