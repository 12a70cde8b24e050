"""The table of Caffe2's module names, and the import hook that serves them."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType

from netrt.compat.removed_names import restore_removed_names
from netrt.errors import Error, did_you_mean
from netrt.formats.atomic import PathLike
from netrt.graph.operator_def import tolerate_unknown_arguments

# A module under netrt.compat holds what only old code needs, on top of netrt's own names.
ALIASES = {
    "caffe2.proto.caffe2_legacy_pb2": "netrt.compat.legacy_pb2",
    "caffe2.proto.caffe2_pb2": "netrt.compat.caffe2_pb2",
    "caffe2.proto.metanet_pb2": "netrt.compat.predictor.metanet_pb2",
    "caffe2.proto.predictor_consts_pb2": "netrt.compat.predictor.constants",
    "caffe2.python._import_c_extension": "netrt.compat.c_extension",
    "caffe2.python.attention": "netrt.models.attention",
    "caffe2.python.brew": "netrt.models.brew",
    "caffe2.python.build": "netrt.compat.build",
    "caffe2.python.cnn": "netrt.compat.cnn",
    "caffe2.python.control_ops_util": "netrt.graph.control",
    "caffe2.python.core": "netrt.compat.core",
    "caffe2.python.data_parallel_model": "netrt.compat.data_parallel_model",
    "caffe2.python.dyndep": "netrt.compat.dyndep",
    "caffe2.python.gradient_checker": "netrt.testing.gradient_checker",
    "caffe2.python.gru_cell": "netrt.models.rnn_cell",
    "caffe2.python.hypothesis_test_util": "netrt.compat.hypothesis_test_util",
    "caffe2.python.model_helper": "netrt.models.model_helper",
    "caffe2.python.modeling.gradient_clipping": "netrt.models.gradient_clipping",
    "caffe2.python.modeling.initializers": "netrt.models.initializers",
    "caffe2.python.modeling.parameter_info": "netrt.models.parameters",
    "caffe2.python.modeling.parameter_sharing": "netrt.models.parameter_sharing",
    "caffe2.python.models.seq2seq.beam_search": "netrt.compat.beam_search",
    "caffe2.python.net_drawer": "netrt.compat.net_drawer",
    "caffe2.python.optimizer": "netrt.models.optimizer",
    "caffe2.python.predictor.mobile_exporter": "netrt.compat.predictor.mobile_exporter",
    "caffe2.python.predictor.predictor_exporter": "netrt.compat.predictor.predictor_exporter",
    "caffe2.python.predictor.predictor_py_utils": "netrt.compat.predictor.predictor_py_utils",
    "caffe2.python.predictor.serde": "netrt.compat.predictor.serde",
    "caffe2.python.predictor_constants": "netrt.compat.predictor.constants",
    "caffe2.python.recurrent": "netrt.models.recurrent",
    "caffe2.python.rnn.rnn_cell_test_util": "netrt.compat.rnn_cell_test_util",
    "caffe2.python.rnn_cell": "netrt.models.rnn_cell",
    "caffe2.python.scope": "netrt.graph.scope",
    "caffe2.python.test_util": "netrt.compat.test_util",
    "caffe2.python.utils": "netrt.compat.utils",
    "caffe2.python.workspace": "netrt.compat.workspace",
}
PACKAGES = frozenset(name[:i] for name in ALIASES for i, char in enumerate(name) if char == ".")

SOURCE_VARIABLE = "NETRT_CAFFE2_SOURCE"


class _Importer(MetaPathFinder, Loader):
    """Serves netrt's modules, and then those in `source`, the user's own `caffe2` folder."""

    source: Path | None = None

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # The source's `__init__` of these packages would load Caffe2's native libraries.
        if fullname in ALIASES or fullname in PACKAGES:
            return ModuleSpec(fullname, self, is_package=fullname in PACKAGES)
        top, *parts = fullname.split(".")
        if top != "caffe2":
            return None
        if fullname.endswith("_pb2"):
            advice = ", and today's protobuf cannot load Caffe2's own"
        elif self.source is None:
            advice = (
                f"; set {SOURCE_VARIABLE} to your copy of the folder caffe2, "
                "and its Python modules run on netrt"
            )
        elif spec := _source_spec(fullname, self.source.joinpath(*parts)):
            return spec
        else:
            advice = f", and {str(self.source)!r} has no Python source for it"
        hint = did_you_mean(parts[-1], (old.rpartition(".")[2] for old in ALIASES))
        # Given a `name`, `from package import name` would swap this message for a vaguer one.
        raise ModuleNotFoundError(
            f"netrt does not provide Caffe2's module {fullname!r}{advice}{hint}"
        )

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what it finds in sys.modules afterwards. Handing the real module to
        # create_module instead would overwrite its __spec__.
        if module.__name__ in ALIASES:
            sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])


def _source_spec(fullname: str, place: Path) -> ModuleSpec | None:
    for file in (place / "__init__.py", place.with_suffix(".py")):
        if file.is_file():
            return spec_from_file_location(fullname, file)
    return ModuleSpec(fullname, _IMPORTER, is_package=True) if place.is_dir() else None


_IMPORTER = _Importer()


def install(source: PathLike | None = None) -> None:
    """Make `caffe2.python.*` and `caffe2.proto.*` import netrt's modules, each on first use.

    From then on an unknown argument of an operator is a warning, and Python and NumPy have their
    old names back, such as `np.float`.

    Args:
        source: your copy of the folder `caffe2`; by default that in NETRT_CAFFE2_SOURCE. A module
            that netrt lacks is loaded from there.
    """
    is_installed = _IMPORTER in sys.meta_path
    if "caffe2" in sys.modules and not is_installed:
        raise Error("another caffe2 is already imported; call netrt.compat.install() before that")
    if source := source or _IMPORTER.source or os.environ.get(SOURCE_VARIABLE):
        _IMPORTER.source = _caffe2_folder(source)
    if not is_installed:
        sys.meta_path.insert(0, _IMPORTER)
        tolerate_unknown_arguments()
        restore_removed_names()


def _caffe2_folder(source: PathLike) -> Path:
    """It may also be named by the folder around it, such as a checkout of PyTorch."""
    given = Path(source).expanduser().absolute()
    for folder in (given / "caffe2", given):
        if (folder / "python").is_dir():
            return folder
    raise Error(f"expected Caffe2's source, a folder with `python` in it, got {str(given)!r}")
