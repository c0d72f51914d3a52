"""Claude Code's protocol. A call goes from `supervisor` to `gate` and `tools`, or to `entry`.

What they share is here, with `relay`, the client that the hooks start.
"""
