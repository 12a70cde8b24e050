"""The table of Caffe2's module names, and the import hook that serves them."""

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from netrt.errors import Error, did_you_mean

# A module under netrt.compat holds what only old code needs, on top of netrt's own names.
ALIASES = {
    "caffe2.proto.caffe2_pb2": "netrt.compat.caffe2_pb2",
    "caffe2.proto.metanet_pb2": "netrt.compat.predictor.metanet_pb2",
    "caffe2.proto.predictor_consts_pb2": "netrt.compat.predictor.constants",
    "caffe2.python._import_c_extension": "netrt.compat.c_extension",
    "caffe2.python.attention": "netrt.models.attention",
    "caffe2.python.brew": "netrt.models.brew",
    "caffe2.python.cnn": "netrt.compat.cnn",
    "caffe2.python.control_ops_util": "netrt.graph.control",
    "caffe2.python.core": "netrt.core",
    "caffe2.python.gradient_checker": "netrt.testing.gradient_checker",
    "caffe2.python.gru_cell": "netrt.models.rnn_cell",
    "caffe2.python.hypothesis_test_util": "netrt.compat.hypothesis_test_util",
    "caffe2.python.model_helper": "netrt.models.model_helper",
    "caffe2.python.modeling.gradient_clipping": "netrt.models.gradient_clipping",
    "caffe2.python.modeling.initializers": "netrt.models.initializers",
    "caffe2.python.modeling.parameter_info": "netrt.models.parameters",
    "caffe2.python.modeling.parameter_sharing": "netrt.models.parameter_sharing",
    "caffe2.python.models.seq2seq.beam_search": "netrt.compat.beam_search",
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


class _AliasImporter(MetaPathFinder, Loader):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.rpartition(".")
        if fullname in ALIASES or fullname in PACKAGES:
            return ModuleSpec(fullname, self, is_package=fullname in PACKAGES)
        if package.partition(".")[0] != "caffe2":
            return None
        hint = did_you_mean(name, (old.rpartition(".")[2] for old in ALIASES))
        # Given a `name`, `from package import name` would swap this message for a vaguer one.
        raise ModuleNotFoundError(f"netrt does not provide Caffe2's module {fullname!r}{hint}")

    def exec_module(self, module: ModuleType) -> None:
        # An import returns what it finds in sys.modules afterwards. Handing the real module to
        # create_module instead would overwrite its __spec__.
        if module.__name__ in ALIASES:
            sys.modules[module.__name__] = importlib.import_module(ALIASES[module.__name__])


_IMPORTER = _AliasImporter()


def install() -> None:
    """Make `caffe2.python.*` and `caffe2.proto.*` import netrt's modules, each on first use."""
    if _IMPORTER in sys.meta_path:
        return
    if "caffe2" in sys.modules:
        raise Error("another caffe2 is already imported; call netrt.compat.install() before that")
    sys.meta_path.insert(0, _IMPORTER)
