"""The file server, which shows containers the files as a command sees them, over FUSE.

It runs in the sandbox as any command does, and knows no rule. So what is hidden, held, refused or
kept for undo is decided where it is for commands, and a fault in it gives no more than they have.
"""

# It prints each of these once, for the supervisor to explain.
GAVE_AWAY = b"pinfold: a file was given away\n"
OPENED_WAL = b"pinfold: a database in WAL mode was opened\n"
