"""The ioctl(2) requests that commands may make. All others are refused.

A file system's own requests can make a name or change a file with no call that the broker sees:
btrfs makes a snapshot, XFS and ext4 exchange two files' content, and a new kernel may add more. A
filter sees the request's number but not what its descriptor is, so the number has to decide. Its
second byte names a family, and the kernel's ioctl-number.rst says who uses which.
"""

SIZE_AND_DIRECTION = 0xFFFF0000
GET_FLAGS, SET_FLAGS, CLONE = 0x80086601, 0x40086602, 0x40049409  # FS_IOC_*FLAGS, and FICLONE

# TIOCSTI and TIOCLINUX, which put keys into a terminal that the user's shell may read next.
TYPING = (0x5412, 0x541C)

# No file system uses these families, and a command can open only the devices that it is shown.
DEVICE_FAMILIES = (
    *b"TIR$",  # terminals and all descriptors' FION*, inotify, /dev/random and perf
    0x89, 0x8A, 0x8B,  # sockets, epoll and wireless interfaces
    0xAA, 0xB7, 0xFF,  # userfaultfd, namespaces and pidfds
    0x00, *b"FGdmb>",  # GPUs, their buffers and their fences
    *b"AUSMPHEjkNpW", 0x07, 0x12, 0xAE, 0xAF, 0xB4,  # sound, USB, input, buses, disks and KVM
)  # fmt: skip
# AMD's compute driver and cameras use these. So does the console, to change what the user's keys
# type, but its requests state no size.
SHARED_WITH_THE_CONSOLE = tuple(b"KV")

# The file systems' requests that only read, or that write to a descriptor that is open for it.
HARMLESS = (
    GET_FLAGS,
    CLONE,
    0x4020940D,  # FICLONERANGE
    0xC020660B,  # FS_IOC_FIEMAP
    0x80087601,  # FS_IOC_GETVERSION
    0x801C581F,  # FS_IOC_FSGETXATTR
    0x81009431,  # FS_IOC_GETFSLABEL
    0x80111500,  # FS_IOC_GETFSUUID
    0xC0046686,  # FS_IOC_MEASURE_VERITY
    0xC0686611,  # PROCMAP_QUERY
    0x800C581E,  # XFS_IOC_DIOINFO
    0x8400941F,  # BTRFS_IOC_FS_INFO
    0x00009408,  # BTRFS_IOC_SYNC
)
# SET_FLAGS, which it makes for commands, and the SECCOMP_IOCTL_NOTIF_* requests.
RECEIVE, SEND, IS_VALID, ADD_FD, SET_LISTENER_FLAGS = (
    0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104,
)  # fmt: skip
OF_THE_BROKER = (SET_FLAGS, RECEIVE, SEND, IS_VALID, ADD_FD, SET_LISTENER_FLAGS)

# The families of ext4, XFS, FAT, NILFS, OCFS2, btrfs, Ceph, bcachefs, SMB and F2FS.
_OF_FILE_SYSTEMS = (*b"fXvrno", 0x94, 0x97, 0xBC, 0xCF, 0xF5)
_ONLY_READS = 2


def may_change_a_file(request: int) -> bool:
    """Whether its refusal is worth a note. Programs try many others just to see what a file is."""
    return request >> 8 & 0xFF in _OF_FILE_SYSTEMS and request >> 30 != _ONLY_READS
