"""The Linux backend: bubblewrap's namespaces, mounts, Landlock and seccomp."""
