"""A mask shows the rest of its file, so some denials beat it."""

import pytest

DENY, FILES = "sandbox.filesystem.denyRead", "sandbox.credentials.files"
MASK = {FILES: [{"path": "~/corp/login", "mode": "mask", "extract": "token=(.+)"}]}


@pytest.mark.parametrize(
    ("scopes", "masked"),
    [
        ({"user": MASK, "managed": {DENY: ["~/corp"]}}, False),
        ({"user": MASK, "managed": {DENY: ["~/**/log*"]}}, False),
        ({"user": MASK, "managed": {DENY: ["~/link"]}}, False),
        ({"user": {**MASK, "pinfold.profile": "strict"}}, False),
        ({"user": {**MASK, DENY: ["~/corp/login"]}}, False),
        ({"user": MASK, "project": {"permissions.deny": ["Read(~/corp/login)"]}}, False),
        ({"managed": {**MASK, DENY: ["~/corp/login"]}}, False),
        ({"managed": {**MASK, DENY: ["~/corp"]}}, True),
        ({"user": {**MASK, DENY: ["~/corp"]}}, True),
        ({"user": MASK, "managed": {DENY: ["~/other"]}}, True),
    ],
)
def test_which_denials_beat_a_mask(scene, scopes, masked):
    scene.world.write("~/corp/login")
    scene.world.path("~/link").symlink_to("corp")
    policy = scene.load(**scopes)
    assert bool(policy.credentials.masks) == masked
    assert any("it is denied, because of" in str(p) for p in policy.problems) != masked
    assert masked or scene.access(policy, "~/corp/login") == "hide"


def test_a_default_store_can_be_masked(scene):
    policy = scene.load(user={FILES: [{"path": "~/.netrc", "mode": "mask"}]})
    assert policy.credentials.masks and not policy.problems


def test_a_mask_cannot_reach_a_managed_denial_through_a_link(scene):
    scene.world.write("~/vault/login")
    scene.world.path("~/corp").symlink_to("vault")
    assert scene.load(user=MASK).credentials.masks
    assert not scene.load(user=MASK, managed={DENY: ["~/vault"]}).credentials.masks
