"""A settings file keeps its settings and loses its secrets, in any spelling that its tool takes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sandbox_core.config.redaction.formats import FORMATS, Unparsable, redact
from sandbox_core.config.redaction.secret_signs import SecretFilter
from sandbox_core.host.toolchains import TOOL_SETTINGS

S = "hunterhunter"  # no digit and no known shape, so that only its place gives it away


def redacted(tool, text, variables=()):
    row = TOOL_SETTINGS[tool]
    data = text if isinstance(text, bytes) else text.encode()
    return redact(row.format, data, SecretFilter(row.secret_keys, variables.__contains__))


def maven(inner):
    return f'<settings xmlns="urn:m"><offline>true</offline>{inner}</settings>'


# A setting, and what may stand beside it.
SPELLINGS = {
    ("npm", "ignore-scripts=true\n"): [
        f"//r.test/:_authToken={S}", f"//r.test:8443/a/:_password = '{S}'", f'_auth="{S}"',
        f'"//r.test/:\\u005fauthToken"={S}', f"; _authToken={S}", f"  # old token: {S}",
        f"proxy=http://me:{S}@p.test:3128", f"https-proxy=me:{S}@p.test:3128", f"otp[]={S}",
        f'registry="https:\\/\\/me:{S}\\u0040r.test/"', f"registry=https://{S}@r.test/",
        f"registry=https://me:{S}#x@r.test/", f"registry=https://r.test/ ; password={S}",
        f"@a:registry=https://me:a/b@{S}@r.test/", f"//r.test/:_authToken=${{A:-{S}}}",
        f'key="-----BEGIN PRIVATE KEY-----\\n{S}\\n-----END PRIVATE KEY-----"',
        f"registry=https://r.test/?a=1&access_token={S}", f"fund=false\r_authToken={S}",
        f"//me:{S}@r.test/:always-auth=true", f"[x]\n_AUTHTOKEN={S}",
    ],
    ("yarn", "enableScripts: false\n"): [
        f"npmAuthToken: {S}", f"npmRegistries: {{//r.test: {{npmAuthIdent: 'me:{S}'}}}}",
        f"npmAuthToken: >-\n  {S}", f'"npmAuth\\x54oken": {S}', f"# npmAuthToken: {S}",
        f"a: &t {S}\nnpmScopes:\n  x:\n    npmAuthToken: *t", f"httpProxy: http://a:{S}@p.test",
        f"npmRegistries:\n  https://a:{S}@r.test:\n    npmAlwaysAuth: true",
        f"npmAuthToken: a\nnpmAuthToken: {S}", f"npmAuthToken:\n  {S}",
    ],
    ("yarn 1", "ignore-scripts true\n"): [
        f'"//r.test/:_authToken" "{S}"', f'registry "https://a:{S}@r.test"', f"# _auth={S}",
    ],
    ("pip", "[global]\nonly-binary = :all:\n"): [
        f"index-url = https://a:{S}@r.test/simple", f"proxy: a:{S}@p.test:3128",
        f"extra-index-url =\n  https://a.test\n  # https://a:{S}@b.test\n  https://{S}:@c.test",
        f"[DEFAULT]\nIndex_URL=https://a:p%40{S}@r.test", f"timeout = 3 ; password = {S}",
        f"index-url = https://me@corp.test:{S}@r.test/", f"index-url = https://a:12 {S}x@r.test/",
    ],
    ("twine", "[pypi]\nusername = __token__\n"): [f"password = {S}", f"PASSWORD:\n  {S}"],
    ("cargo", "[net]\noffline = true\n"): [
        f'[registry]\ntoken = "{S}"', f"[registries]\na.token = '''\n{S}'''",
        f'[registries]\na = {{ "\\u0074oken" = "{S}" }}', f'# token = "{S}"',
        f'[env]\nAPI_KEY = {{ value = "{S}", force = true }}', f'[http]\nproxy = "a:{S}@p:1"',
        f'[registries.a]\ncredential-provider = ["cargo:token-from-stdout", "echo", "{S}"]',
        f'[source.a]\nregistry = "sparse+https://a:{S}@r.test/"',
        f'[alias]\np = ["publish", "--token", "{S}"]', f'[alias]\np = "publish --token {S}"',
    ],
    ("uv", 'exclude-newer = "7 days"\n'): [f'[[index]]\nurl = "https://a:{S}@r.test"'],
    ("poetry", "a = 1\n"): [f'[pypi-token]\npypi = "{S}"', f'[http-basic.a]\npassword = "{S}"'],
    ("gradle", "org.gradle.caching=true\n"): [
        f"repoPassword={S}", f"signing.password : {S}", f"gpr.key {S}", f"! token={S}",
        f"repoPass\\\n   word=a\\\n  {S}", f"\\u0070assword={S}", f"systemProp.sonar.login={S}",
        f"repo=https\\://a\\:{S}@r.test", f"org.gradle.jvmargs=-Xmx1g -Dhttp.proxyPassword={S}",
        f"signingKey=-----BEGIN PGP PRIVATE KEY BLOCK-----\\n\\\n{S}", f"NEXUS_PWD={S}",
        f"KEYSTORE_PSW={S}", f"KEY_PASS_PROD={S}", f"repoPassw={S}",
    ],
    ("go", "GOFLAGS=-mod=mod\n"): [f"GOPROXY=https://a.test,https://a:{S}@r.test,direct"],
    ("conda", "always_yes: true\n"): [f"channels:\n- https://r.test/t/{S}/main"],
    ("gem", "gem: --no-document\n"): [f":sources:\n- https://{S}@r.test/", f":a_api_key: {S}"],
    ("bundler", 'BUNDLE_BUILD__PG: "--x"\n'): [
        f'BUNDLE_GEMS__R__TEST: "{S}"', f'BUNDLE_HTTPS://R/: "a:{S}"',
    ],
}  # fmt: skip
MARKUP = [
    ("maven", maven(inner), "<offline>true</offline>")
    for inner in (
        f"<password>{S}</password>", f"<!-- <password>{S}</password> -->",
        f"<passphrase><![CDATA[{S}]]></passphrase>", f"<password>a<!-- -->&#104;{S[1:]}</password>",
        f'<m:password xmlns:m="urn:m">{S}</m:password>', f"<url>https://a:{S}&#64;r.test</url>",
        f"<httpHeaders><property><name>X</name><value>{S}</value></property></httpHeaders>",
        f"<x>{S}</x><password>${{x}}</password>", f"<gpg.passphrase>{S}</gpg.passphrase>",
    )
] + [
    ("maven", maven(f"<password>{S}</password>").encode("utf-16"), "<offline>"),
    ("nuget", f'<c><add key="a" value="b"/><add key="http_proxy.password" value="{S}"/>'
     f'<apikeys><add key="https://r.test" value="{S}"/></apikeys></c>', 'key="a"'),
    ("composer", f'{{"config": {{"a": 1, "github-oauth": {{"r.test": "{S}"}}}}}}', '"a": 1'),
]  # fmt: skip


@pytest.mark.parametrize(
    ("tool", "setting", "line"),
    [(*key, line) for key, lines in SPELLINGS.items() for line in lines],
)
def test_the_secret_goes_and_the_setting_stays(tool, setting, line):
    text = f"{setting}{line}\n"
    for saved in (text, "\ufeff" + text.replace("\n", "\r\n")):
        content, had_secret = redacted(tool, saved)
        assert S not in content.decode() and setting in content.decode() and had_secret
    assert redacted(tool, setting) == (setting.encode(), False)


@pytest.mark.parametrize(("tool", "text", "setting"), MARKUP)
def test_the_same_in_markup(tool, text, setting):
    content, had_secret = redacted(tool, text)
    assert S[1:] not in content.decode() and setting in content.decode() and had_secret


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("npm", "always-auth=true\nauth-type=web\n@auth:registry=https://r.test:8443/@auth/\n"),
        ("npm", "//token.test/:keyfile=/a/b.pem\ninit-author-email=me@a.test\nomit[]=dev\n"),
        ("npm", "registry=http://[::1]:4873/@a\nsave-exact\nmin-release-age=7\nsave-prefix=\n"),
        ("npm", 'save-prefix=""\nprefix=${HOME}/.npm\nnode-options=--max-old-space-size=4096\n'),
        ("yarn", "npmScopes:\n  auth:\n    npmAlwaysAuth: true\n    npmRegistryServer: 'a'\n"),
        ("cargo", '[registries.secret]\nindex = "ssh://git@r.test/a"\n'),
        ("cargo", '[build]\nrustflags = [\n    "-C",\n    "link-arg=-fuse-ld=lld",\n]\n'),
        ("gradle", "signing.keyId=AB\norg.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8\n"),
        ("go", "GOPROXY=https://a.test:1,https://b.test|direct\nGOPRIVATE=*.test\n"),
    ],
)
def test_what_only_looks_like_a_secret_stays(tool, text):
    assert redacted(tool, text) == (text.encode(), False)


def test_a_url_keeps_all_but_its_login():
    done = redacted("pip", f"[a]\nb = https://me:{S}@r.test:1/simple?x=1\n")
    assert done.content == b"[a]\nb = https://r.test:1/simple?x=1\n"


def test_a_reference_stays_only_if_commands_have_the_variable():
    text = "//r.test/:_authToken=${NPM_TOKEN}\n"
    assert redacted("npm", text, ["NPM_TOKEN"]) == (text.encode(), False)
    assert redacted("npm", text) == (b"", False)


def test_a_copy_of_a_token_goes_too():
    token = "0123abcd0123abcd"
    text = f"registry=https://r.test/{token}/\nfund=false\n_authToken={token}\n{token}\n"
    assert redacted("npm", text).content == b"fund=false\n"


def test_no_comment_stays_whatever_it_says():
    assert redacted("npm", f"# {S}\nfund=false # {S}\n").content == b"fund=false\n"


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("pip", f"password = {S}"), ("cargo", f'token = "{S}'), ("yarn", f"a: [{S}"),
        ("maven", f"<a>{S}</b>"), ("maven", f'<!DOCTYPE a [<!ENTITY b "{S}">]><a>&b;</a>'),
        ("npm", f"_auth={S}".encode("utf-16")), ("composer", "[" * 100_000), ("yarn", S),
        ("npm", f"key=-----BEGIN PRIVATE KEY-----\n{S}\n"), ("gradle", f"a=\\u{S}"),
    ],
)  # fmt: skip
def test_what_cannot_be_parsed_is_refused_and_not_quoted(tool, text):
    with pytest.raises(Unparsable) as raised:
        redacted(tool, text)
    assert S not in str(raised.value)


@given(
    st.sampled_from(sorted(FORMATS)),
    st.lists(st.sampled_from([*"\n =:#;\"'[]{}<>/\\@&*-,?", "a", "token", "://", "<a>", "</a>"])),
)
def test_any_text_is_redacted_or_refused(syntax, pieces):
    try:
        done = redact(syntax, "".join(pieces).encode(), SecretFilter("", lambda name: False))
    except Unparsable as cause:
        assert str(cause).startswith("it is not")
    else:
        assert isinstance(done.content, bytes)


def test_a_token_in_a_registrys_path_goes_and_the_registry_stays():
    done = redacted("npm", "registry=https://r.test/aB3xQ9kLm2ZpW7vT/team/\n")
    assert done == (b"registry=https://r.test/hidden/team/\n", True)
    for name in (
        "MyCompanyFeed2024Prod",
        "0f8fad5b-d9cb-469f-a165-70867728950e",
        "npm-virtual-all",
    ):
        line = f"registry=https://r.test/{name}/npm/\n"
        assert redacted("npm", line) == (line.encode(), False)


def test_cargo_keeps_the_providers_that_a_masked_token_needs():
    text = '[registry]\nglobal-credential-providers = ["cargo:token", "cargo:libsecret"]\n'
    done = redacted("cargo", text + '[registries.a]\ncredential-provider = "cargo:token"\n')
    assert done.content.count(b"cargo:") == 3 and not done.had_secret
