"""`python -m netrt.compat`: run a script or a module that imports caffe2."""

import runpy
import sys
from pathlib import Path

from netrt.compat import install
from netrt.errors import Error

USAGE = "usage: python -m netrt.compat [--source FOLDER] (SCRIPT | -m MODULE) [ARGUMENT ...]"


def main() -> None:
    match sys.argv[1:]:
        case ["--source", source, *command]:
            pass
        case [flag, *command] if flag.startswith("--source="):
            source = flag.removeprefix("--source=")
        case command:
            source = ""
    try:
        install(source)
    except Error as error:
        sys.exit(f"netrt.compat: {error}")
    match command:
        case ["-h" | "--help"]:
            print(USAGE)
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [script, *arguments] if not script.startswith("-"):
            if not Path(script).exists():
                sys.exit(f"netrt.compat: there is no file {script!r}")
            sys.argv = [script, *arguments]
            if not sys.flags.safe_path:  # As Python does, so that it finds the modules beside it.
                sys.path[0] = str(Path(script).resolve().parent)
            runpy.run_path(script, run_name="__main__")
        case _:
            sys.exit(USAGE)


if __name__ == "__main__":
    main()
