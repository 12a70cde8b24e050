import subprocess
import sys

import numpy as np
import pytest
from hypothesis import Phase, find, given, settings
from hypothesis import strategies as st

from netrt import Error, core, workspace
from netrt.testing import hypothesis_test_util as hu
from tests.testing import subjects  # noqa: F401

quick = settings(max_examples=20, derandomize=True, deadline=None, phases=[Phase.generate])


@quick
@given(st.data(), st.sampled_from([np.float16, np.float32, np.float64, np.int8, np.int64, bool]))
def test_tensors_have_the_type_and_extents_asked_for(data, dtype):
    x = data.draw(hu.tensor(min_dim=2, max_dim=3, dtype=dtype, min_value=2, max_value=3))
    assert x.dtype == dtype
    assert x.ndim in (2, 3)
    assert set(x.shape) <= {2, 3}
    assert (abs(x) <= 1).all() if x.dtype.kind == "f" else (x >= 0).all()


@quick
@given(hu.tensors1d(3, min_len=2, max_len=4, elements=hu.floats(0.1, 0.9)))
def test_several_tensors_share_a_shape(tensors):
    stacked = np.stack(tensors)
    assert stacked.shape in {(3, 2), (3, 3), (3, 4)}
    assert ((stacked >= np.float32(0.1)) & (stacked <= np.float32(0.9))).all()


@quick
@given(hu.arrays([], elements=hu.elements_of_type(filter_=lambda x: x > 0)))
def test_a_filtered_scalar(x):
    assert x.shape == ()
    assert x > 0


@quick
@given(hu.segmented_tensor(max_dim=2, allow_empty=True))
def test_sorted_segment_ids_leave_no_gap(pair):
    x, ids = pair
    assert (ids.dtype, ids.shape) == (np.int32, x.shape[:1])
    assert not ids[:1].any()
    assert set(np.diff(ids)) <= {0, 1}


@quick
@given(hu.lengths_tensor(2, 3, max_dim=2, allow_empty=True))
def test_lengths_cover_the_rows(pair):
    x, lengths = pair
    assert (lengths.dtype, lengths.sum()) == (np.int32, len(x))
    assert len(lengths) in (2, 3)
    assert lengths.min() >= 0


@quick
@given(hu.sparse_lengths_tensor(max_dim=2, allow_empty=True, itype=np.int32))
def test_sparse_lengths_cover_indices_of_rows(triple):
    x, indices, lengths = triple
    assert (indices.dtype, lengths.sum()) == (np.int32, len(indices))
    assert set(indices) <= set(range(len(x)))


@pytest.mark.parametrize(
    ("strategy", "edge"),
    [
        (hu.lengths(3), lambda lengths: 0 in lengths),
        (hu.segment_ids(3, is_sorted=False), lambda ids: ids[0] > ids[1]),
        (hu.segmented_tensor(max_dim=1, allow_empty=True), lambda pair: not len(pair[0])),
        (hu.sparse_segmented_tensor(max_dim=1, allow_empty=True), lambda got: not len(got[1])),
    ],
)
def test_edge_cases_are_drawn(strategy, edge):
    assert edge(find(strategy, edge, settings=settings(quick, max_examples=200)))


def test_impossible_lengths_are_an_error():
    with pytest.raises(Error, match="5 rows cannot be cut"):
        hu.lengths(5, max_segments=0)


def test_temp_workspace_is_left_even_after_an_error():
    before = workspace.current()
    with pytest.raises(KeyError), hu.temp_workspace():
        workspace.FeedBlob("x", 1)
        raise KeyError
    assert workspace.current() is before
    with hu.temp_workspace():
        assert workspace.Blobs() == []


def test_run_op_on_input():
    op = core.CreateOperator("TestFork", "x", ["a", "b"])
    np.testing.assert_array_equal(hu.runOpOnInput(hu.cpu_do, op, [np.float32([1])]), [[2], [3]])


def test_importing_leaves_the_settings_of_hypothesis_alone():
    script = """
from hypothesis import settings
before = settings.default
import netrt.testing.hypothesis_test_util, netrt.compat.hypothesis_test_util
assert settings.default is before
"""
    subprocess.run([sys.executable, "-c", script], check=True)
