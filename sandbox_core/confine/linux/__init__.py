"""The Linux backend: namespaces, mounts, Landlock and seccomp.

The keeper, the runner and the broker import only light modules, and do so before they start.
"""
