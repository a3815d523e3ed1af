import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pipeline.data import splits
from pipeline.data.table import read_table
from pipeline.errors import PyrometerError
from pipeline.records.dataset import read_dataset, write_dataset

ROWS = 40
quick = settings(max_examples=50, deadline=None, derandomize=True)


@pytest.fixture
def read(tmp_path):
    """The target is the row's position, so it tells where each row went."""

    def read(columns, suffix="csv", **options):
        table = pd.DataFrame({"size": np.sin(np.arange(ROWS)), "at": np.arange(ROWS), **columns})
        path = tmp_path / f"t.{suffix}"
        getattr(table, "to_excel" if suffix == "xlsx" else f"to_{suffix}")(path, index=False)
        return read_table(path=str(path), **{"target": "at", **options})

    return read


def positions(dataset):
    return dataset.train["y"].astype(int), dataset.held_out["test"]["y"].astype(int)


def test_a_split_by_group_has_only_new_groups_to_test_on(read, tmp_path):
    school = np.array([f"s{at % 10}" for at in range(ROWS)])
    dataset = read({"school": school}, group="School", split="group")
    (train, test), tested = positions(dataset), dataset.held_out["test"]
    assert len(test) == 8 and not set(school[train]) & set(school[test])
    assert [dataset.coords["group"][code] for code in dataset.train["group"]] == list(school[train])
    assert (dataset.train["groups"], tested["groups"], set(tested["group"])) == (8, 10, {8, 9})
    assert dataset.features == ("size",) and len(tested["group_rows"]) == 8
    write_dataset(dataset, tmp_path / "dataset.npz")
    assert read_dataset(tmp_path / "dataset.npz").encoding == dataset.encoding


DAYS = pd.Timestamp("2023-12-01") + pd.to_timedelta(np.arange(ROWS)[::-1] * 3, "D")
DATES = {
    "iso": ("csv", DAYS.strftime("%Y-%m-%d")),
    "with a time": ("csv", DAYS.strftime("%Y-%m-%dT%H:%M:%SZ")),
    "german": ("csv", DAYS.strftime("%d.%m.%Y")),
    "british": ("csv", DAYS.strftime("%d/%m/%y")),
    "american": ("csv", DAYS.strftime("%m/%d/%Y %I:%M %p")),
    "named month": ("csv", DAYS.strftime("%d-%b-%Y")),
    "written out": ("csv", DAYS.strftime("%B %d, %Y")),
    "excel": ("xlsx", DAYS),
    "parquet": ("parquet", DAYS),
}


@pytest.mark.parametrize("form", DATES)
def test_a_split_by_time_tests_on_the_latest_rows(read, form):
    suffix, dates = DATES[form]
    dataset = read({"sold": dates}, suffix, time="sold", features=["sold"])
    train, test = positions(dataset)
    assert test.tolist() == list(range(8))
    assert dataset.train["x"][:, 0].tolist() == (DAYS[train] - pd.Timestamp(0)).days.tolist()


def test_excels_serial_numbers_order_the_rows_too(read):
    dataset = read({"sold": (DAYS - pd.Timestamp("1899-12-30")).days}, time="sold")
    assert positions(dataset)[1].tolist() == list(range(8)) and dataset.features == ("size",)


def test_dates_that_could_be_read_two_ways_need_a_setting(read):
    dates = {"sold": [f"{1 + at % 10}/{10 - at % 10}/2024" for at in range(ROWS)]}
    with pytest.raises(PyrometerError, match=r"line 2, column 'sold': '1/10/2024' could have the day"):
        read(dates, time="sold")
    assert set(positions(read(dates, time="sold", date_order="day_first"))[1] % 10) == {0, 1}
    assert set(positions(read(dates, time="sold", date_order="month_first"))[1] % 10) == {8, 9}
    with pytest.raises(PyrometerError, match=r"line 41, column 'sold': 'soon' is not a date"):
        read({"sold": [*DATES["iso"][1][:-1], "soon"]}, time="sold")


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_level_goes_to_the_training_rows_of_a_random_split(read, seed):
    colour = ["red", "blue"] * 16 + list("abcdefgh")
    dataset = read({"colour": colour}, seed=seed, test_fraction=0.5)
    train, test = positions(dataset)
    assert sorted([*train, *test]) == list(range(ROWS)) and test.max() < 32
    assert "went to the training rows" in " ".join(dataset.notes)


def test_a_level_that_only_comes_later_is_not_learnt_from_the_future(read):
    dataset = read({"colour": ["red", "blue"] * 19 + ["green"] * 2, "day": range(ROWS)}, time="day")
    assert dataset.features == ("size", "colour=red")
    assert positions(dataset)[1].tolist() == list(range(32, 38))
    assert "2 test rows were left out" in " ".join(dataset.notes)


def test_each_fold_scales_by_its_own_training_rows(read):
    whole = read({}, folds=4)
    folds = [make() for make in whole.folds]
    assert len(whole.train["y"]) == ROWS and not whole.held_out
    assert sorted(np.concatenate([positions(fold)[1] for fold in folds])) == list(range(ROWS))
    for fold in folds:
        assert fold.held_out["test"]["y_mean"] == positions(fold)[0].mean()


def test_a_rare_class_is_on_both_sides(read):
    sick = {"sick": ["yes"] * 5 + ["no"] * 35}
    for seed in range(5):
        assert read(sick, target="sick", target_type="binary", seed=seed).held_out["test"]["y"].sum() == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "group"}, "needs its column: data.group"),
        ({"split": "time"}, "needs its column: data.time"),
        ({"folds": 1}, "at least 2"),
        ({"folds": 3, "test_path": "t.csv"}, "leave out data.split and data.folds"),
        ({"folds": 3, "group": "side", "split": "group"}, "at least 3 groups, and the table has 2"),
        ({"group": "at"}, "cannot also be"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(read, options, message):
    with pytest.raises(PyrometerError, match=message):
        read({"side": ["left", "right"] * 20}, **options)


@quick
@given(
    values=st.lists(st.integers(0, 9), min_size=5).filter(lambda v: len(set(v)) > 3),
    folds=st.sampled_from([None, 2, 3]),
)
def test_no_split_leaks_or_leaves_a_side_empty(values, folds):
    codes = np.unique(values, return_inverse=True)[1]
    by_group, by_time = splits.group_splits(codes, 0.2, folds, 0), splits.time_splits(codes, 0.2, folds)
    at_random = splits.random_splits(codes, 0.2, folds, 0)
    for parts in (by_group, by_time, at_random):
        assert len(parts) == (folds or 1)
        assert all(train.any() and test.any() and not (train & test).any() for train, test in parts)
        assert np.sum([test for _, test in parts], axis=0).max() == 1
    assert all(not set(codes[train]) & set(codes[test]) for train, test in by_group)
    assert all(codes[train].max() < codes[test].min() for train, test in by_time)
