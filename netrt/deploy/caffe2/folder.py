"""Finding Caffe2's two nets in a folder, under the names that its exporters gave them."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NoReturn

from netrt.deploy.caffe2 import signature
from netrt.errors import Error
from netrt.formats.atomic import spares_of
from netrt.formats.net_files import read_net
from netrt.proto import NetDef

INIT_NET, PREDICT_NET = "init_net.pb", "predict_net.pb"
DIGITS_IN_NAME = 16  # of the digest, in the name of a spare predict net
_NET_SUFFIX = r"\.(pb|pbtxt|prototxt)"
_MOST_LISTED = 12


def read_nets(folder: Path) -> tuple[NetDef, NetDef]:
    """The init net and the predict net."""
    init = read_net(find_init_net(folder) or _missing(folder, "init_net"))
    pair = signature.pair_digest(init)
    path = find_predict_net(folder)
    spare = spares_of(folder / PREDICT_NET).get(pair[:DIGITS_IN_NAME]) if pair else None
    predict = read_net(path or spare or _missing(folder, "predict_net"))
    if spare and signature.pair_digest(predict) != pair:  # a kill came between the two renames
        predict = read_net(spare)
    if pair and signature.pair_digest(predict) not in (pair, None):
        raise Error(f"cannot read {str(folder)!r}: its two nets are from different exports")
    return init, predict


def read_lone_net(folder: Path) -> NetDef:
    """The predict net in a folder that has no init net."""
    return read_net(find_predict_net(folder) or _missing(folder, "predict_net"))


def find_init_net(folder: Path) -> Path | None:
    # Caffe2's first model zoo said exec_net. Detectron has model_init beside model.
    return _find(folder, INIT_NET, [".*init_net.*", ".*exec_net.*", f"(.*_)?init{_NET_SUFFIX}"])


def find_predict_net(folder: Path) -> Path | None:
    patterns = [".*predict_net.*", ".*exec_net.*", f"(.*_)?predict{_NET_SUFFIX}"]
    init = find_init_net(folder)
    if init and (match := re.fullmatch(r"(.+)_init(_net)?", init.stem, re.IGNORECASE)):
        patterns.append(f"{re.escape(match[1])}(_net)?{_NET_SUFFIX}")
    return _find(folder, PREDICT_NET, patterns, but=init)


def _find(
    folder: Path, usual: str, patterns: Sequence[str], but: Path | None = None
) -> Path | None:
    """By the first pattern that any name matches, in any case. The binary form of a net wins."""
    files = [path for path in _visible(folder) if path.is_file() and path != but]
    if folder / usual in files:
        return folder / usual
    for pattern in (re.escape(usual), re.escape(f"{usual}txt"), *patterns):
        found = [path for path in files if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        if but and but.stem.lower() in {path.stem.lower() for path in found}:
            continue  # the init net in another form
        if len({path.stem for path in found}) == 1:
            for suffix in (".pb", ".pbtxt"):
                found = [path for path in found if path.suffix.lower() == suffix] or found
        if len(found) > 1:
            raise Error(f"expected one file {usual} in {str(folder)!r}, got {_listed(found)}")
        if found:
            return found[0]
    return None


def _visible(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise Error(f"there is no folder {str(folder)!r}")
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise Error(f"cannot read {str(folder)!r}: {error.strerror or error}") from None


def _missing(folder: Path, stem: str) -> NoReturn:
    raise Error(
        f"expected one file {stem}.pb or {stem}.pbtxt in {str(folder)!r}, got none: "
        f"the folder holds {_listed(_visible(folder)) or 'nothing'}"
    )


def _listed(paths: Iterable[Path]) -> str:
    names = [repr(path.name + "/" * path.is_dir()) for path in paths]
    more = len(names) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")
