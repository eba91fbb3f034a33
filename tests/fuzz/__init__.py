"""Fuzzing with atheris: `make fuzz`. The targets need no fuzzer, so that its findings run as ordinary tests."""
