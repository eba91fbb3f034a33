"""`python -m tests.fuzz TARGET SECONDS`. A finding ends the run, and is saved in `findings/` for test_findings.py."""

import os
import sys
import tempfile
from pathlib import Path

os.environ["STREAMAPP_NO_EXTENSIONS"] = "1"  # The fuzzer cannot see the branches of compiled code.

import atheris

import stream_app

with atheris.instrument_imports(include=["stream_app"]):
    # Atheris sees only what the finders after its own find, and the package has put one for the core's source first.
    sys.meta_path.sort(key=lambda finder: not type(finder).__module__.startswith("atheris"))
    import stream_app.core.fences.change_scan
    import stream_app.core.geometry.crs
    import stream_app.core.geometry.repair  # noqa: F401

    from . import targets

from .mutation import mutated


def main(name: str, seconds: str) -> None:
    target = targets.TARGETS[name]
    findings = Path(__file__).parent / "findings"
    findings.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(target.seeds()):
            Path(corpus, str(number)).write_bytes(seed)
        flags = [f"-max_total_time={seconds}", f"-artifact_prefix={findings}/{name}-", "-max_len=4096", "-timeout=20"]

        def mutate(data: bytes, size_max: int, seed: int) -> bytes:
            return mutated(data, seed, lambda part: atheris.Mutate(part, size_max))[:size_max]

        options = {"custom_mutator": mutate} if target.is_json else {}
        atheris.Setup([sys.argv[0], corpus, *flags, "-verbosity=0", "-print_final_stats=1"], target.run, **options)
        atheris.Fuzz()


main(*sys.argv[1:])
