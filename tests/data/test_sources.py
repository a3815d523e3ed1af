import numpy as np
import pytest

from pipeline.data.arguments import read_arguments
from pipeline.data.synthetic import cosine_with_gap, linear_rows
from pipeline.errors import PyrometerError
from pipeline.records.dataset import read_dataset, write_dataset


def test_linear_rows_have_the_published_truth():
    truth = linear_rows().truth
    np.testing.assert_allclose(truth["weight"], [0.3843192, 1.4965538, -0.3553823, -0.7875335], atol=1e-7)
    assert truth["bias"] == pytest.approx(-1.13, abs=0.005)


def test_the_gap_rows_lie_between_the_two_ranges():
    dataset = cosine_with_gap()
    noise = dataset.train["y"] - np.cos(4 * dataset.train["x"][:, 0] + 4)
    np.testing.assert_allclose(noise, 0.1 * np.random.RandomState(0).randn(40), atol=1e-12)
    assert abs(dataset.held_out["gap"]["x"]).max() < 0.5 <= abs(dataset.held_out["test"]["x"]).min()


def test_json_arguments_keep_their_types_through_the_dataset_file(tmp_path):
    (tmp_path / "d.json").write_text(
        '{"n": 2, "group": [0, 1], "y": [1.5, null], "ragged": [[1], [2, 3]], "labels": ["a"], "none": null}'
    )
    original = read_arguments(path=str(tmp_path / "d.json"))
    write_dataset(original, tmp_path / "d.npz")
    stored = read_dataset(tmp_path / "d.npz")
    data = stored.train
    assert (data["n"], data["labels"], data["none"], data["group"].dtype) == (2, ["a"], None, np.int64)
    np.testing.assert_array_equal(data["y"], [1.5, np.nan])
    assert [row.tolist() for row in data["ragged"]] == [[1], [2, 3]]
    assert stored.digest() == original.digest()


def test_the_digest_follows_every_value():
    dataset = linear_rows()
    before = dataset.digest()
    dataset.held_out["test"]["x"][-1, -1] += 1e-9
    assert linear_rows().digest() == before != dataset.digest()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"y": [1,\n 2,]}', "line 2: not valid JSON"),
        ("[1, 2]", "one object of keyword arguments"),
        ('{"y": [1, "NA"]}', "'y' has the text 'NA'"),
        ('{"y": 1, "y": 2}', "'y' 2 times"),
    ],
)
def test_bad_json_is_named(tmp_path, text, message):
    (tmp_path / "d.json").write_text(text)
    with pytest.raises(PyrometerError, match=message):
        read_arguments(path=str(tmp_path / "d.json"))
