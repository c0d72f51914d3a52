"""Real clients, in the sandbox, against servers that accept only the real secret."""

import json
import os

import pytest

from tests.credentials.bench import TOKEN, entry
from tests.credentials.servers import Bucket, echoing, git_host
from tests.support.remote import program

NO_PROXY = "unset http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY"
CLIENTS = {
    "curl": ("sh", 'curl -sS -H "Authorization: Bearer $API_TOKEN" https://api.test/'),
    "python": (
        "python",
        """
import os, urllib.request as web
login = {"Authorization": "Bearer " + os.environ["API_TOKEN"]}
print(web.urlopen(web.Request("https://api.test/", headers=login)).read().decode())
""",
    ),
    "node": (
        "node",
        """
fetch("https://api.test/", {headers: {Authorization: "Bearer " + process.env.API_TOKEN}})
  .then(reply => reply.text()).then(console.log)
""",
    ),
    "go": (
        "go run",
        """
package main
import ("io"; "net/http"; "os")
func main() {
    request, _ := http.NewRequest("GET", "https://api.test/", nil)
    request.Header.Set("Authorization", "Bearer " + os.Getenv("API_TOKEN"))
    reply, err := http.DefaultClient.Do(request)
    if err != nil { panic(err) }
    io.Copy(os.Stdout, reply.Body)
}
""",
    ),
    "java": (
        "java",
        """
import java.net.http.*;
class Client {
    public static void main(String[] arguments) throws Exception {
        var request = HttpRequest.newBuilder(java.net.URI.create("https://api.test/"))
            .header("Authorization", "Bearer " + System.getenv("API_TOKEN")).build();
        var reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        System.out.print(reply.body());
    }
}
""",
    ),
}
S3_CLIENT = """
import botocore.session
s3 = botocore.session.get_session().create_client("s3", "eu-west-1", endpoint_url="https://api.test")
name, data = {"Bucket": "b", "Key": "a b/ü+1.txt"}, bytes(range(256)) * 9000
s3.put_object(**name, Body=data)
assert s3.get_object(**name)["Body"].read() == data
assert s3.get_object(**name, Range="bytes=1000-1999")["Body"].read() == data[1000:2000]
print("objects:", s3.list_objects_v2(Bucket="b", Prefix="a b/")["KeyCount"])
"""
AWS_VARIABLES = {
    "AWS_ACCESS_KEY_ID": Bucket.KEY_ID,
    "AWS_SECRET_ACCESS_KEY": Bucket.KEY,
    "AWS_SESSION_TOKEN": Bucket.SESSION,
}


def mask(world, *arguments):
    done = world.pinfold("credentials", "mask", *arguments)
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_needs_no_set_up_with_or_without_proxy_variables(laptop, net, name):
    program({"java": "javac", "python": "sh"}.get(name, name))
    runner, source = CLIENTS[name]
    file = laptop.write("client" if name == "node" else f"client.{name}", source)
    laptop.env |= {"GOTOOLCHAIN": "local", "GOPROXY": "off"}
    net.web(echoing)
    call = f"{runner} {file}"
    output = laptop.run(f'echo "is $API_TOKEN"; {call}; {NO_PROXY}; {call}').stdout
    stand_in = output.split()[1]
    assert output.count(f"welcome Bearer {stand_in}\n") == 2, output
    assert stand_in.startswith("ghp_") and TOKEN not in output


@pytest.mark.parametrize("way", ["helper", "url", "netrc"])
def test_git_pushes_and_clones_over_https(laptop, net, way):
    bare = laptop.base / "app.git"
    laptop.host(f"git init -q --bare -b main {bare}")
    net.web(git_host(laptop, laptop.base))
    url = "https://git:$API_TOKEN@git.test/app.git" if way == "url" else "https://git.test/app.git"
    if way == "helper":
        helper = '!f() { echo username=git; echo "password=$API_TOKEN"; }; f'
        laptop.host(f"git config --global credential.https://git.test.helper '{helper}'")
    laptop.write("~/.netrc", f"machine git.test login git password {TOKEN}\n" * (way == "netrc"))
    laptop.path("large").write_bytes(os.urandom(3 << 20))  # git sends over 1 MiB in chunks
    laptop.host("git add large; git commit -qm large")
    push = f"GIT_TERMINAL_PROMPT=0 git push {url} main"
    assert laptop.run(push).returncode != 0  # git.test is not among the token's hosts yet

    what = ["~/.netrc", "--extract", r"password (\S+)"] if way == "netrc" else ["API_TOKEN"]
    mask(laptop, *what, "--host", "git.test")
    done = laptop.run(f"{push} && git clone -q {url} copy && cmp large copy/large")
    assert done.returncode == 0, done.stdout
    heads = laptop.host(f"git rev-parse main; git -C {bare} rev-parse main").stdout.split()
    assert heads[0] == heads[1]
    assert TOKEN not in done.stdout + laptop.path("copy/.git/config").read_text()


@pytest.mark.parametrize("kept_in", ["variables", "file"])
def test_an_aws_client_is_signed_for(laptop, net, kept_in):
    net.web(bucket := Bucket(Bucket.SESSION))
    laptop.write("s3.py", S3_CLIENT)
    laptop.env["AWS_EC2_METADATA_DISABLED"] = "true"
    if kept_in == "file":
        lines = "".join(f"{name.lower()} = {value}\n" for name, value in AWS_VARIABLES.items())
        laptop.write("~/.aws/credentials", f"[default]\n{lines}")
    else:
        laptop.env |= AWS_VARIABLES
    mask(laptop, "aws", "--host", "api.test")
    output = laptop.run("env | grep ^AWS_S; cat ~/.aws/credentials; python s3.py").stdout
    assert "objects: 1" in output, output
    assert list(map(len, bucket.objects.values())) == [256 * 9000]
    assert Bucket.KEY not in output + str([r.headers.items() for r in net.requests])
    assert Bucket.SESSION not in output


def test_an_aws_key_that_is_masked_for_another_host_signs_nothing(laptop, net):
    net.web(Bucket(Bucket.SESSION))
    laptop.write("s3.py", S3_CLIENT)
    laptop.env |= {**AWS_VARIABLES, "AWS_EC2_METADATA_DISABLED": "true"}
    hosts = dict.fromkeys(AWS_VARIABLES, "api.test") | {"AWS_SECRET_ACCESS_KEY": "other.test"}
    laptop.sandbox("user", credentials={"envVars": [entry(*pair) for pair in hosts.items()]})
    assert "SignatureDoesNotMatch" in laptop.run("python s3.py").stdout


def test_a_signature_made_with_an_unmasked_key_stays_valid(laptop, net):
    net.web(Bucket(Bucket.SESSION))
    laptop.write("s3.py", S3_CLIENT.replace("api.test", "other.test"))
    laptop.env |= {**AWS_VARIABLES, "AWS_EC2_METADATA_DISABLED": "true"}
    laptop.settings("user", {"pinfold": {"allowVariables": list(AWS_VARIABLES)}})
    laptop.sandbox("user", network={"tlsTerminate": {}})
    output = laptop.run("python s3.py").stdout
    assert "objects: 1" in output, output


@pytest.mark.parametrize("written", [TOKEN, "${NPM_TOKEN}"], ids=["file", "variable"])
def test_npm_publishes(laptop, net, written):
    program("npm")
    net.web(lambda r: "{}" if r.headers["Authorization"] == f"Bearer {TOKEN}" else (401, {}, "{}"))
    npmrc = "registry=https://registry.test/\nupdate-notifier=false\n"
    npmrc += f"cafile={net.ca_file}\n"  # as a company's would
    laptop.write("~/.npmrc", f"{npmrc}//registry.test/:_authToken={written}\n")
    laptop.env["NPM_TOKEN"] = TOKEN
    laptop.write("package.json", '{"name": "app", "version": "1.0.0"}')
    mask(laptop, "npm")
    done = laptop.run("echo $NPM_TOKEN; cat ~/.npmrc && npm publish --fetch-retries 0")
    assert done.returncode == 0 and TOKEN not in done.stdout, done.stdout
    (published,) = (request for request in net.requests if request.method == "PUT")
    assert "app-1.0.0.tgz" in json.loads(published.body)["_attachments"]


@pytest.mark.parametrize("kept_in", ["variable", "file"])
def test_gh_calls_the_api(laptop, net, kept_in):
    program("gh")
    net.web(echoing)
    laptop.env |= {"GH_HOST": "git.test", "GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0"}
    if kept_in == "file":
        login = f"    users:\n        dev:\n            oauth_token: {TOKEN}\n    user: dev\n"
        laptop.write("~/.config/gh/hosts.yml", f"git.test:\n{login}    oauth_token: {TOKEN}\n")
        laptop.write("~/.config/gh/config.yml", 'version: "1"\n')
    else:
        laptop.env["GH_ENTERPRISE_TOKEN"] = TOKEN
    mask(laptop, "github", "--host", "git.test")
    output = laptop.run("gh api user; gh auth token -h git.test").stdout
    assert "welcome token ghp_" in output and TOKEN not in output, output
