"""The file server, which shows containers the files as a command sees them, over FUSE.

It runs in the sandbox as any command does, and knows no rule. So what is hidden, held, refused or
kept for undo is decided where it is for commands, and a fault in it gives no more than they have.
"""

GAVE_AWAY = b"pinfold: a file was given away\n"  # It prints this at the first change of an owner.
