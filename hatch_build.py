"""Compiles the core with mypyc when a wheel is built. If that fails, the wheel is pure Python and works the same."""

import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SETUP = """
from mypyc.build import mypycify
from setuptools import setup

flags = ["--ignore-missing-imports", "--follow-imports=silent"]
modules = mypycify([*flags, *{paths}], group_name={library!r}, opt_level={opt_level!r}, debug_level="0")
setup(packages=[], ext_modules=modules)
"""


class CompileCore(BuildHookInterface):
    def initialize(self, version, build_data):
        root, self._folder = Path(self.root), tempfile.TemporaryDirectory()
        extensions, scratch = runpy.run_path(root / "stream_app" / "extensions.py"), Path(self._folder.name)
        if version == "editable":
            for old in _extension_modules(root, extensions):
                old.unlink()
        if os.environ.get(extensions["OFF_SWITCH"]):
            return
        if not self._compile(root, scratch, extensions["library_name"]()):
            return
        for path in _extension_modules(scratch, extensions):
            if version == "editable":
                shutil.copy(path, root / path.relative_to(scratch))
            else:
                build_data["force_include"][str(path)] = path.relative_to(scratch).as_posix()
        build_data.update(pure_python=False, infer_tag=True)

    def finalize(self, version, build_data, artifact_path):
        self._folder.cleanup()

    def _compile(self, root, scratch, library):
        shutil.copytree(root / "stream_app", scratch / "stream_app", ignore=shutil.ignore_patterns("*.so", "static"))
        # These import far more than the compiled modules use, and the compiler would analyse all of it.
        for package in "stream_app", "stream_app/settings":
            (scratch / package / "__init__.py").write_text("")
        paths = [f"stream_app/{module}.py" for module in self.config["modules"]]
        opt_level = os.environ.get("MYPYC_OPT_LEVEL", "3")  # CI sets a lower level, which compiles faster.
        (scratch / "setup.py").write_text(SETUP.format(paths=paths, library=library, opt_level=opt_level))
        command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
        done = subprocess.run(command, cwd=scratch, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        if done.returncode:
            self.app.display_warning(f"The core is left uncompiled:\n{done.stdout[-3000:]}")
        return done.returncode == 0


def _extension_modules(root, extensions):
    """The compiled files. The shared library comes last, so that an interrupted copy is never loaded."""
    return [*root.glob(f"stream_app/**/*{EXTENSION_SUFFIXES[0]}"), *root.glob(extensions["LIBRARIES"])]
