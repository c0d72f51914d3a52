"""Settings files in, a Policy out: `loader` joins `settings` and `rules`.

It only reads. Whatever changes a settings file is in `setup`.
"""
