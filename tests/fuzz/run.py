"""Fuzz one target: python -m tests.fuzz.run TARGET --seconds N

It needs `pip install atheris`. Other options go to libFuzzer. An input that fails, or that takes
too long, is saved in the folder that is printed; name that file as an option to run it again.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sandbox_core", "h11", "dns", "pathspec", "ipaddress"]):
    from tests.fuzz import targets
    from tests.fuzz.seeds import SEEDS


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("target", choices=SEEDS)
    parser.add_argument("--seconds", type=int, default=60)
    options, for_libfuzzer = parser.parse_known_args()
    seeds, target = SEEDS[options.target], getattr(targets, options.target)

    # libFuzzer exits without Python's clean-up, so all that a run leaves is kept in one folder.
    tempfile.tempdir = folder = tempfile.mkdtemp(prefix=f"pinfold-fuzz-{options.target}-")
    print(f"Working in {folder}", file=sys.stderr)
    flags = [f"-max_total_time={options.seconds}", f"-artifact_prefix={folder}/", "-timeout=2"]
    if seeds.words:
        escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in seeds.words)
        Path(folder, "words").write_text("".join(f'"{word}"\n' for word in escaped))
        flags.append(f"-dict={folder}/words")
    if not any(map(os.path.exists, for_libfuzzer)):
        Path(folder, "corpus").mkdir()
        for number, data in enumerate(seeds.inputs):
            Path(folder, "corpus", str(number)).write_bytes(data)
        flags.append(f"{folder}/corpus")

    def run(data):
        try:
            target(data)
        except Exception:  # libFuzzer's own alarm can end the process before it saves the input
            print(f"The input was {data!r}", file=sys.stderr)
            raise

    atheris.Setup([sys.argv[0], "-print_final_stats=1", *flags, *for_libfuzzer], run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
