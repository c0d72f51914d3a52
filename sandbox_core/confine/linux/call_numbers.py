"""Every system call that pinfold names by number. A test compares them with the headers."""

from __future__ import annotations

import os

# By `uname -m`: the audit architecture, and which column of the tables below applies.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
FIRST_UNKNOWN = 470  # a call that is newer than these tables might write

Table = dict[str, tuple[int, int | None]]

# Those that the filter looks at, and those that pinfold makes and Python does not wrap.
OTHERS: Table = {
    "write": (1, 64),
    "close": (3, 57),
    "ioctl": (16, 29),
    "sendto": (44, 206),
    "ptrace": (101, 117),
    "socket": (41, 198),
    "connect": (42, 203),
    "socketpair": (53, 199),
    "clone": (56, 220),
    "unshare": (272, 97),
    "setns": (308, 268),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    "open_by_handle_at": (304, 265),
    "bpf": (321, 280),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "clone3": (435, 435),
    "seccomp": (317, 277),
    "openat2": (437, 437),
    "landlock_create_ruleset": (444, 444),
    "memfd_create": (319, 279),
    "open_tree": (428, 428),
    "move_mount": (429, 429),
    "pidfd_open": (434, 434),
    "close_range": (436, 436),
    "pidfd_getfd": (438, 438),
    "mount_setattr": (442, 442),
    "landlock_add_rule": (445, 445),
    "landlock_restrict_self": (446, 446),
}
# Those that the broker makes for commands. arm64 lacks the older ones.
TRAPPED: Table = {
    "openat": (257, 56),
    "open": (2, None),
    "creat": (85, None),
    "truncate": (76, 45),
    "chmod": (90, None),
    "fchmod": (91, 52),
    "fchmodat": (268, 53),
    "fchmodat2": (452, 452),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "unlink": (87, None),
    "rmdir": (84, None),
    "unlinkat": (263, 35),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "bind": (49, 200),
    "chdir": (80, 49),
}


def numbers(table: Table, machine: str) -> dict[str, int]:
    """Empty on another processor, where no sandbox starts."""
    found = (
        (name, each[MACHINES[machine][1]]) for name, each in table.items() if machine in MACHINES
    )
    return {name: number for name, number in found if number is not None}


HERE = numbers(OTHERS | TRAPPED, os.uname().machine)
