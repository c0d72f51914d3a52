"""Owners, groups, extended attributes and the file systems' own requests."""

import os

import pytest

from tests.support.live import Live, eventually
from tests.support.scripts import needs, python, script
from tests.support.world import linux_only

pytestmark = linux_only
root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can set this up")
SECOND, THIRD, FOREIGN = 4301, 4302, 4303


@pytest.fixture
def in_groups(world):
    world.wrapper = ["setpriv", "--groups", f"{SECOND},{THIRD}"]
    for name, group in (("second", SECOND), ("third", THIRD), ("foreign", FOREIGN)):
        os.chown(world.write(name, "a"), -1, group)
    with Live(world) as live:
        yield live


@root_only
def test_a_copy_or_an_edit_keeps_a_further_group(in_groups):
    live, path = in_groups, in_groups.world.path
    live.works("sed -i s/a/b/ second third; cp -p second copy; perl -pi -e s/b/c/ third")
    live.works("cp -a /etc/skel /etc/passwd .; mv second /tmp/$$.moved; mv /tmp/$$.moved back")
    groups = [path(name).stat().st_gid for name in ("back", "third", "copy")]
    assert groups == [SECOND, THIRD, SECOND] and path("third").read_text() == "c"
    assert live.told() == ""


@root_only
def test_chgrp_gives_the_users_own_groups_and_no_other(in_groups):
    live, file = in_groups, in_groups.world.path("README.md")
    live.works(f"chgrp {THIRD} README.md")
    for refused in (f"chgrp {FOREIGN}", "chown 4242", "chown 4242:0"):
        assert "not permitted" in live.fails(f"{refused} README.md")
    assert (file.stat().st_uid, file.stat().st_gid) == (0, THIRD)
    os.chown(live.world.write("theirs"), 4242, 0)
    live.fails(f"chgrp {THIRD} theirs")
    live.fails(f"chgrp {THIRD} ~/.gitconfig")
    live.works("chgrp $(id -g) README.md")
    assert file.stat().st_gid == os.getegid()


@root_only
def test_a_group_that_cannot_be_told_is_explained(in_groups):
    in_groups.fails("chgrp --reference second README.md")
    assert "chgrp GROUP" in in_groups.told()


@needs("fakeroot")
def test_fakeroot_installs_as_another_user(live):
    install = "install -D -o 7 -g 7 README.md stage/file; stat -c %u:%g stage/file"
    assert live.works(f"fakeroot sh -c '{install}'") == "7:7\n"


@root_only
@needs("setfacl")
def test_an_access_list_can_name_another_user_but_not_on_a_protected_file(world):
    world.write("prod.json")
    world.sandbox(filesystem={"denyWrite": ["prod.json"]})
    with Live(world) as live:
        live.works("setfacl -m u:4242:rw README.md")
        live.fails("setfacl -m u:4242:rw prod.json")
    assert "user:4242:rw" in world.host("getfacl -n README.md").stdout
    assert "4242" not in world.host("getfacl -n prod.json").stdout


def test_a_protected_files_attributes_stay_while_the_user_replaces_it(world):
    names = ("prod.json", ".envrc", "free")
    world.sandbox(filesystem={"denyWrite": ["prod.json"]})
    code = f"""
        while True:
            for name in {names}:
                libc.setxattr(name.encode(), b"user.path", b"1", 1, 0)
                libc.fsetxattr(fd := os.open(name, os.O_RDONLY), b"user.fd", b"1", 1, 0)
                os.close(fd)
    """
    for name in names:
        world.write(name)
    with Live(world) as live:
        live.works(f"{script(world, code)} &")
        for _ in range(15):
            for name in names:
                os.replace(world.write("~/draft"), world.path(name))
            eventually(lambda: len(os.listxattr(world.path("free"))) == 2)
            assert [os.listxattr(world.path(name)) for name in names[:2]] == [[], []]


def test_harmless_flags_can_be_set_and_other_requests_are_explained(live):
    code = """
        import fcntl
        fd = os.open("README.md", os.O_RDONLY)
        (flags,) = struct.unpack("I", fcntl.ioctl(fd, 0x80086601, bytes(4)))
        for flag in (0x40, 0x40000000):  # chattr's d, and F, which folds the case of names
            print(said(libc.ioctl(fd, 0x40086602, struct.pack("I", flags | flag))))
        print(struct.unpack("I", fcntl.ioctl(fd, 0x80086601, bytes(4)))[0] == flags | 0x40)
    """
    assert python(live, code) == "0\nENOTTY\nTrue\n"
    assert "0x40086602 (ioctl)" in live.told()


@root_only
@needs("mkfs.btrfs")
@pytest.mark.parametrize("broker", [True, False])
def test_btrfs_makes_no_snapshot_but_shares_blocks(world, broker):
    world.host("truncate -s 120M ~/disk; mkfs.btrfs -q ~/disk; mkdir ~/volume")
    mount = ["unshare", "-m", "sh", "-ec", 'mount -o loop ~/disk ~/volume; exec "$@"', "-"]
    if world.call([*mount, "true"]).returncode:
        pytest.skip("this machine cannot mount btrfs")
    snapshot = "cd ~/volume; btrfs subvolume snapshot . {0}; test -d {0}"
    assert world.call([*mount, "sh", "-ec", snapshot.format("control")]).returncode == 0
    world.settings("user", {"pinfold": {"broker": broker}})
    world.sandbox("user", filesystem={"allowWrite": ["~/volume"]})
    world.wrapper = mount
    refused = world.run(snapshot.format("copy"))
    assert refused.returncode != 0 and ("(ioctl)" in refused.stdout or not broker)
    assert world.run("cd ~/volume; echo x >a; cp --reflink=always a b").returncode == 0


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="builds an i386 program")
@needs("as")
@pytest.mark.parametrize("broker", [True, False])
def test_a_32_bit_program_is_explained(world, broker):
    world.write("p.s", ".globl _start\n_start: movl $1, %eax\nmovl $0, %ebx\nint $0x80\n")
    world.host("as --32 p.s -o p.o; ld -m elf_i386 p.o -o p")
    if world.call(["sh", "-c", "./p"]).returncode:
        pytest.skip("this kernel runs no 32-bit program")
    world.settings("user", {"pinfold": {"broker": broker}})
    done = world.run("./p; exit")
    assert done.returncode != 0 and done.stdout.count("32-bit") == 1, done.stdout
