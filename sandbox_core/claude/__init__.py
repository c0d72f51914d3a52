"""Claude Code's protocol. A call goes from `supervisor` to `gate` and `tools`, or to `entry`.

The modules beside those folders are what they share, and `relay`, which the hooks start.
"""
