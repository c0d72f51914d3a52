"""For clients that ignore proxy variables: names, listeners and published ports.

None of it guards anything: the namespace has no way out.
"""
