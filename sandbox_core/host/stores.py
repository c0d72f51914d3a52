"""The credential stores that are hidden by default. Tools' settings are in `toolchains`."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from sandbox_core.fs.observations import Observations, names_in
from sandbox_core.host.place import Place
from sandbox_core.policy.files import Effect, PathRule
from sandbox_core.policy.origin import Origin, Scope
from sandbox_core.policy.patterns import PathPattern, join

MAX_PUBLIC_KEYS = 100

# Relative to the home folder, or to where a variable points.
STORES = {
    "SSH keys": (".ssh",),
    "GnuPG keys": (".gnupg", "$GNUPGHOME"),
    "cloud logins": (
        ".aws", ".azure", ".config/gcloud", ".config/doctl", ".oci", ".okta", ".vault-token",
        ".terraformrc", ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json",
        ".config/rclone/rclone.conf", ".s3cfg", ".boto", ".fly/config.yml", ".config/sops/age",
        "$AWS_SHARED_CREDENTIALS_FILE", "$AZURE_CONFIG_DIR", "$CLOUDSDK_CONFIG",
        "$GOOGLE_APPLICATION_CREDENTIALS",
    ),
    "Kubernetes and Docker logins": (
        ".kube", ".docker", ".config/containers/auth.json", ".config/helm/registry",
        "$KUBECONFIG", "$DOCKER_CONFIG",
    ),
    "git logins": (
        ".netrc", ".git-credentials", ".config/git/credentials", ".config/gh", ".config/hub",
        ".config/glab-cli", "$NETRC", "$GH_CONFIG_DIR",
    ),
    "package logins": (
        ".cargo/credentials", ".cargo/credentials.toml", ".sbt/.credentials", ".ivy2/.credentials",
        ".gem/credentials", ".local/share/gem/credentials", ".m2/settings-security.xml",
        ".composer/auth.json", ".config/composer/auth.json", ".config/pypoetry/auth.toml",
        ".local/share/uv/credentials", ".cache/huggingface/token",
        ".cache/huggingface/stored_tokens", "$CARGO_HOME/credentials.toml",
        "$CARGO_HOME/credentials", "$COMPOSER_HOME/auth.json", ".config/pnpm/auth.ini",
        ".gradle/daemon",  # Its logs list the variables of each build.
    ),
    "passwords": (".pgpass", ".my.cnf", ".password-store", ".local/share/keyrings", ".config/op"),
    "browser profiles": (
        ".mozilla", ".thunderbird", ".config/google-chrome", ".config/chromium",
        ".config/BraveSoftware", ".config/microsoft-edge", ".config/mozilla", ".config/vivaldi",
        "snap/firefox", "snap/chromium", ".var/app/org.mozilla.firefox",
    ),
}  # fmt: skip


def _in_support(*names: str) -> tuple[str, ...]:
    return tuple(f"Library/Application Support/{name}" for name in names)


# Where Go's, Rust's and Python's usual libraries put on macOS what has ~/.config on Linux.
MACOS_STORES = {
    "keychains": ("Library/Keychains", "/Library/Keychains"),
    "cloud logins": (
        *_in_support("sops/age", "doctl", "com.vercel.cli/auth.json", "ngrok/ngrok.yml"),
        "Library/Preferences/netlify/config.json", "Library/Preferences/.wrangler/config",
    ),
    "Kubernetes and Docker logins": ("Library/Preferences/helm/registry",),
    "git logins": _in_support("glab-cli"),
    "package logins": (*_in_support("pypoetry/auth.toml"), "Library/Preferences/pnpm/auth.ini"),
    "passwords": _in_support("1Password", "Bitwarden", "Bitwarden CLI"),
    "browser profiles": (
        "Library/Cookies", "Library/HTTPStorages", "Library/Safari", "Library/Thunderbird",
        "Library/Containers/com.apple.Safari",
        *_in_support(
            "Google/Chrome", "Google/Chrome Beta", "Google/Chrome Canary", "Chromium", "Firefox",
            "BraveSoftware", "Microsoft Edge", "Arc", "Vivaldi", "com.operasoftware.Opera",
        ),
    ),
}  # fmt: skip
# What holds no secret, inside a store, and is needed to use ssh, gh or a signing agent.
_PUBLIC = (
    ".ssh/config", ".ssh/known_hosts", ".ssh/allowed_signers", ".config/gh/config.yml",
    ".gnupg/pubring.kbx", ".gnupg/pubring.gpg", ".gnupg/trustdb.gpg",
)  # fmt: skip


def user_paths(place: Place, names: tuple[str, ...]) -> Iterator[str]:
    """Yield the absolute paths for `names`, which are spelled as in STORES."""
    for name in names:
        if name.startswith("$"):
            variable, slash, rest = name[1:].partition("/")
            yield from (path + slash + rest for path in place.pointed(variable))
            continue
        yield name if name.startswith("/") else join(place.home, name)
        if name.startswith(".config/"):
            yield from user_paths(place, ("$XDG_CONFIG_HOME" + name.removeprefix(".config"),))


def store_rules(place: Place, *, agent: bool) -> Iterator[PathRule]:
    """Yield a denial for each store. An `agent` that runs inside keeps its own sign-in."""
    stores = [*STORES.items(), *(MACOS_STORES.items() if sys.platform == "darwin" else ())]
    claudes = [".claude.json.backup", f"{place.config_dir}/ide"]
    if not agent:
        own = (".credentials.json", ".claude.json", "backups", "sessions")
        claudes += (".claude.json", ".codex/auth.json", *(join(place.config_dir, n) for n in own))
    for text, names in (*stores, ("agents' own sign-ins", tuple(claudes))):
        origin = Origin(Scope.DEFAULT, text)
        for path in user_paths(place, names):
            if not path.startswith("/dev/"):  # KUBECONFIG=/dev/null
                yield PathRule(Effect.DENY_READ, PathPattern(path), origin)


def public_files(place: Place, observations: Observations) -> Iterator[str]:
    """Yield the files in a store that hold no secret, such as ssh's public keys."""
    folder = join(place.home, ".ssh")
    keys = [name for name in observations.see(names_in, folder) if name.endswith(".pub")]
    yield from user_paths(place, (*_PUBLIC, *(f".ssh/{key}" for key in keys[:MAX_PUBLIC_KEYS])))
