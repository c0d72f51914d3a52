"""Undo without the broker: it finds a call's changes afterwards, and has a copy from before.

`stamp_index` finds what has changed, and `copies` has the earlier content. `noting` writes both to
the journal that the broker would have written, so all that follows is shared. `shadow_tree` does
that for one session, and `calls` decides whose the changes are. With `index_file`, `recovery`
finishes the work of a session that was killed.

    shadow/clones/STAMP     a file's content, which shares its blocks with the file
    shadow/copies/STAMP     the same where there are no reflinks, which takes space
    shadow/sessions/ID/     one session's index, and its drafts
"""
