import io
import json
from zipfile import ZipFile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import sparse

from irt_core.sampling import SamplingDesign, independent
from trendlink.flows.warehouse.codec import decode, digest, encode


def stored(value):
    """The value after a round trip, and its digest."""
    with ZipFile(content := io.BytesIO(), "w") as archive:
        tree = json.loads(json.dumps(encode(value, archive)))
    with ZipFile(content) as archive:
        return decode(tree, archive), digest(tree)


def test_plain_values_keep_their_types():
    value = {(0, 1): "why", "array": [1, 2.0, True, None, float("inf")], "tuple": ((), ("a",))}
    assert repr(stored(value)[0]) == repr(value)


@pytest.mark.parametrize("shape", [(0, 3), (4,), (2, 3, 4)])
@pytest.mark.parametrize("order", "CF")
def test_arrays_come_back_to_the_last_bit(shape, order):
    array = np.asarray(np.random.default_rng(1).normal(size=shape), order=order)
    np.testing.assert_array_equal(stored(array)[0], array, strict=True)


def test_a_record_comes_back_as_its_class_or_plain():
    design = SamplingDesign(np.ones(3), "Fay", sparse.csr_array(np.eye(3)), 0.25)
    back = stored(design)[0]
    assert isinstance(back, SamplingDesign)
    assert (back.factor, back.changes.toarray().tolist()) == (0.25, np.eye(3).tolist())


def test_a_digest_follows_the_content_and_not_the_memory():
    frame = pl.DataFrame({"group": ["a", None, ""], "steps": [[1.0], None, []]})
    assert_frame_equal(stored(frame)[0], frame)
    assert stored(pl.concat([frame[:1], frame[1:]], rechunk=False))[1] == stored(frame)[1]
    square = np.arange(4).reshape(2, 2)
    others = [frame, frame.with_columns(pl.col("group").fill_null("")), square, square.T, square.ravel()]
    assert len({stored(value)[1] for value in others}) == len(others)


def test_a_records_stored_name_is_not_its_modules():
    with ZipFile(io.BytesIO(), "w") as archive:
        assert encode(independent(np.ones(2)), archive)["record"] == "sampling_design"


def test_only_named_records_are_built():
    with pytest.raises(TypeError, match="no record"):
        decode({"record": "pathlib:Path", "fields": {}}, None)
    with pytest.raises(TypeError, match="cannot be stored"):
        stored(print)
