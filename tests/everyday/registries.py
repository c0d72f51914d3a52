"""Package registries that hold one package each, as an app for `net.web`."""

import hashlib
import io
import json
import tarfile
import zipfile

URL = "https://registry.test"
WORDS = "hello from the package"


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return data.getvalue()


def python():
    info, name = "greeter-1.0.dist-info", "greeter-1.0-py3-none-any.whl"
    wheel = {
        "greeter.py": f"def main(): print({WORDS!r})\n",
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[console_scripts]\ngreeter = greeter:main\n",
        f"{info}/RECORD": "",
    }
    return {
        "/simple/greeter/": f'<a href="/files/{name}">{name}</a>',
        f"/files/{name}": zipped(wheel),
    }


def node():
    manifest = {"name": "greeter", "version": "1.0.0", "bin": {"greeter": "index.js"}}
    archive = tarred(
        {
            "package/package.json": json.dumps(manifest),
            "package/index.js": f"#!/usr/bin/env node\nconsole.log({WORDS!r})\n",
            "package/.idea/workspace.xml": "<project/>",  # some packages ship an editor's folder
        }
    )
    dist = {"tarball": f"{URL}/npm/greeter.tgz", "shasum": hashlib.sha1(archive).hexdigest()}
    versions = {"1.0.0": {**manifest, "dist": dist}}
    listing = {"name": "greeter", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {"/npm/greeter": json.dumps(listing), "/npm/greeter.tgz": archive}


def rust():
    crate = tarred(
        {
            "greeter-1.0.0/Cargo.toml": '[package]\nname = "greeter"\nversion = "1.0.0"\n',
            "greeter-1.0.0/src/lib.rs": f'pub fn main() {{ println!("{WORDS}"); }}',
        }
    )
    checksum = hashlib.sha256(crate).hexdigest()
    entry = {"name": "greeter", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    return {
        "/cargo/config.json": json.dumps({"dl": f"{URL}/cargo/files"}),
        "/cargo/gr/ee/greeter": json.dumps(entry),
        "/cargo/files/greeter/1.0.0/download": crate,
    }


def go():
    name, module = "git.test/greeter", "module git.test/greeter\n"
    source = f'package main\nimport "fmt"\nfunc main() {{ fmt.Println("{WORDS}") }}\n'
    files = {f"{name}@v1.0.0/go.mod": module, f"{name}@v1.0.0/main.go": source}
    return {
        f"/go/{name}/@v/list": "v1.0.0\n",
        f"/go/{name}/@v/v1.0.0.info": '{"Version": "v1.0.0"}',
        f"/go/{name}/@v/v1.0.0.mod": module,
        f"/go/{name}/@v/v1.0.0.zip": zipped(files),
    }


FILES = {**python(), **node(), **rust(), **go()}


def registry(request):
    if (body := FILES.get(request.path)) is None:
        return 404, {}, ""
    kind = "text/html" if request.path.endswith("/") else "application/octet-stream"
    return 200, {"Content-Type": kind, "Cache-Control": "max-age=3600"}, body
