"""What a sandbox must look like, as a Plan, and the backends that carry it out.

It knows nothing of git or the network's rules.
"""
