"""The number of each system call that pinfold names. A test compares them with the headers."""

from __future__ import annotations

import os

# For each `uname -m`, its audit architecture and its column in the table below.
MACHINES = {"x86_64": (0xC000003E, 0), "aarch64": (0xC00000B7, 1)}
FIRST_UNKNOWN = 470  # A call that is newer than this might write, so it is refused.

# arm64 lacks the older calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "access": (21, None), "add_key": (248, 217), "bind": (49, 200), "bpf": (321, 280),
    "brk": (12, 214), "capset": (126, 91), "chdir": (80, 49), "chmod": (90, None),
    "chown": (92, None), "clock_gettime": (228, 113), "clock_nanosleep": (230, 115),
    "clone": (56, 220), "clone3": (435, 435), "close": (3, 57), "close_range": (436, 436),
    "connect": (42, 203), "creat": (85, None), "dup": (32, 23), "dup2": (33, None),
    "dup3": (292, 24), "exit": (60, 93), "exit_group": (231, 94), "faccessat": (269, 48),
    "faccessat2": (439, 439), "fchdir": (81, 50), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fcntl": (72, 25),
    "fgetxattr": (193, 10), "file_setattr": (469, 469), "flistxattr": (196, 13), "flock": (73, 32),
    "fremovexattr": (199, 16), "fsetxattr": (190, 7), "fstat": (5, 80), "fstatfs": (138, 44),
    "ftruncate": (77, 46), "futex": (202, 98), "getdents64": (217, 61), "getegid": (108, 177),
    "geteuid": (107, 175), "getpid": (39, 172), "getrandom": (318, 278), "getsockname": (51, 204),
    "getsockopt": (55, 209), "io_uring_enter": (426, 426), "io_uring_register": (427, 427),
    "io_uring_setup": (425, 425), "ioctl": (16, 29), "keyctl": (250, 219),
    "landlock_add_rule": (445, 445), "landlock_create_ruleset": (444, 444),
    "landlock_restrict_self": (446, 446), "lchown": (94, None), "link": (86, None),
    "linkat": (265, 37), "lremovexattr": (198, 15), "lseek": (8, 62), "lsetxattr": (189, 6),
    "lstat": (6, None), "madvise": (28, 233), "memfd_create": (319, 279), "mkdir": (83, None),
    "mkdirat": (258, 34), "mknod": (133, None), "mknodat": (259, 33), "mmap": (9, 222),
    "mount_setattr": (442, 442), "move_mount": (429, 429), "mprotect": (10, 226),
    "mremap": (25, 216), "munmap": (11, 215), "nanosleep": (35, 101), "newfstatat": (262, 79),
    "open": (2, None), "open_by_handle_at": (304, 265), "open_tree": (428, 428),
    "openat": (257, 56), "openat2": (437, 437), "pidfd_getfd": (438, 438), "pidfd_open": (434, 434),
    "pidfd_send_signal": (424, 424), "pipe2": (293, 59), "poll": (7, None), "ppoll": (271, 73),
    "pread64": (17, 67), "prlimit64": (302, 261), "process_vm_readv": (310, 270),
    "pselect6": (270, 72), "ptrace": (101, 117), "read": (0, 63), "readlinkat": (267, 78),
    "recvfrom": (45, 207), "recvmsg": (47, 212), "removexattr": (197, 14),
    "removexattrat": (466, 466), "rename": (82, None), "renameat": (264, 38),
    "renameat2": (316, 276), "request_key": (249, 218), "restart_syscall": (219, 128),
    "rmdir": (84, None), "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139), "sched_yield": (24, 124), "seccomp": (317, 277),
    "select": (23, None), "sendfile": (40, 71), "sendmsg": (46, 211), "sendto": (44, 206),
    "setitimer": (38, 103), "setns": (308, 268), "setxattr": (188, 5), "setxattrat": (463, 463),
    "socket": (41, 198), "socketpair": (53, 199), "stat": (4, None), "statx": (332, 291),
    "symlink": (88, None), "symlinkat": (266, 36), "syslog": (103, 116), "tee": (276, 77),
    "truncate": (76, 45), "umask": (95, 166), "unlink": (87, None), "unlinkat": (263, 35),
    "unshare": (272, 97), "utimensat": (280, 88), "wait4": (61, 260), "write": (1, 64),
}  # fmt: skip


def numbers(machine: str) -> dict[str, int]:
    """The calls that `machine` has. It is empty for another processor, where no sandbox starts."""
    if machine not in MACHINES:
        return {}
    found = ((name, each[MACHINES[machine][1]]) for name, each in _NUMBERS.items())
    return {name: number for name, number in found if number is not None}


MACHINE = os.uname().machine
HERE = numbers(MACHINE)
