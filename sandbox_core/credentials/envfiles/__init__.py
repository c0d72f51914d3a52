"""The project's dotenv files, in which the keys of outside services are masked with no setting.

`files` picks the files, `syntax` reads one, `keys` finds what to mask, and `masker` writes what
commands see. `restoring` puts the real values back into a version that a command has edited.
`key_rules` writes the settings that leave a key real, or name its host.
"""
