"""What the verbs share: asking, showing, and giving a confined program its streams.

No verb lives here.
"""
