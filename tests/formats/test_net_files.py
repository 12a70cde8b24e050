import contextlib
import gzip
import io
import pickle

import numpy as np
import pytest
from google.protobuf import text_format

from netrt import Error, Workspace, core
from netrt.formats.identify import FileKind, identify
from netrt.formats.net_files import read_net
from netrt.operators.definition import held_nets
from netrt.proto import Argument, NetDef, OperatorDef
from tests.formats.values import mutations

NET = NetDef(
    name="naïve",
    op=[core.CreateOperator("Scale", ["cuda_gpu_id"], ["y"], scale=2.0)],
    external_input=["cuda_gpu_id"],
    device_option={"device_id": 3},
)
BINARY = NET.SerializeToString()
TEXT = text_format.MessageToString(NET, as_utf8=True)
FORMS = {
    "binary": BINARY,
    "text": TEXT.encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr": f"# a net\n{TEXT}".replace("\n", "  # and\r").encode(),
    "cr in the middle": TEXT.replace("external_input", "# fed\rexternal_input").encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{TEXT}".encode("utf-16-be"),
    "blank line first": f"\n{TEXT}".encode(),
    "long comment": ("# it's a net\n" * 500 + TEXT).encode(),
    "old field": TEXT.replace("device_id", "cuda_gpu_id").encode(),
}


def written_by(save):
    save(file := io.BytesIO(), np.ones(2))
    return file.getvalue()


OTHERS = {
    "an empty file": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n",
    "ONNX": b"\x08\x07\x12\x07pytorch\x1a\x032.6:\x00",
    "pickle file": pickle.dumps({"w": 1}),
    "a pickle": pickle.dumps({"w": 1}, protocol=0),
    "zip archive": written_by(np.savez),
    "npy": written_by(np.save),
    "compressed": gzip.compress(BINARY),
    "web page": b"\n<!DOCTYPE html>\n<html>",
    "safetensors": b'\x08\0\0\0\0\0\0\0{"a":{}}',
    "minidb": b"\x0a\0\0\0\x03\0\0\0weights#%0\x0a\x01w",
    "cut short": BINARY[:20],
    "or corrupt": BINARY[:8] + b"\x07" * 9,
    "cut or corrupt": TEXT[:40].encode(),
    "invalid escape": b'name: "\\S"',  # since the tests turn warnings into exceptions
    "lacks the field partition_info": BINARY
    + NetDef(partition_info=[{}]).SerializePartialToString(),
    "corrupt: it lacks the field": f"{TEXT} partition_info {{}}".encode(),
    "as UTF-8": TEXT.encode("latin-1"),
    "not UTF-8": BINARY.replace(b"Scale", b"Sc\xffle"),
    "has no type": NetDef(op=[OperatorDef(input=["x"])]).SerializeToString(),
    "unknown format": bytes(64),
    "none of its fields": b"# only a comment\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_net(form, tmp_path):
    path = tmp_path / "net.any"
    path.write_bytes(FORMS[form])
    for source in (path, str(path), FORMS[form], bytearray(FORMS[form])):
        assert read_net(source) == NET


def test_messages_are_taken_as_they_are():
    net = core.Net("net")
    assert read_net(NET) is NET
    assert read_net(net) is net.Proto()
    with pytest.raises(Error, match="got int"):
        read_net(3)


def test_a_net_with_only_a_name_is_not_taken_for_text():
    for length in range(1, 140):
        data = NetDef(name="n" * length).SerializeToString()
        assert identify(data) is FileKind.BINARY_NET


@pytest.mark.parametrize("said", OTHERS)
def test_an_error_says_what_the_file_is(said, tmp_path):
    (tmp_path / "net.pb").write_bytes(OTHERS[said])
    with pytest.raises(Error, match=rf"^cannot read '.*net\.pb': .*{said}") as caught:
        read_net(tmp_path / "net.pb")
    assert "\n" not in str(caught.value)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(Error, match="no such file"):
        read_net(tmp_path / "absent")
    with pytest.raises(Error, match="got a folder"):
        read_net(tmp_path)


def test_the_old_field_in_a_step_net_that_is_text():
    step = Argument(name="step_net", s=FORMS["old field"])
    loop = NetDef(op=[OperatorDef(type="RecurrentNetwork", arg=[step])])
    read = read_net(text_format.MessageToString(loop).encode())
    assert list(held_nets(read.op[0])) == [NET]


@pytest.mark.parametrize("depth", [17, 40, 5000])
def test_deep_nesting_is_refused(depth):
    text = 'op { type: "If" arg { name: "then_net" n { ' * depth + "}}} " * depth
    with pytest.raises(Error, match="deep"):
        read_net(text.encode())
    if depth < 100:
        with pytest.raises(Error, match="deep"):
            read_net(text_format.Parse(text, NetDef()).SerializeToString())


def test_a_workspace_reads_bytes_alike():
    workspace = Workspace()
    workspace.feed("cuda_gpu_id", np.ones(1))
    workspace.run(FORMS["utf-16"])
    assert workspace.fetch("y") == 2
    with pytest.raises(Error, match="Git LFS"):
        workspace.run(OTHERS["Git LFS pointer"])
    with pytest.raises(Error, match="not UTF-8"):
        workspace.run(NetDef.FromString(OTHERS["not UTF-8"]))


@pytest.mark.parametrize("form", ["binary", "text", "utf-16"])
def test_a_mutation_gives_a_net_or_an_error(form):
    for data in mutations(FORMS[form], 300):
        with contextlib.suppress(Error):
            assert isinstance(read_net(data), NetDef)
