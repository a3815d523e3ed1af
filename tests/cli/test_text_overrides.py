import inspect
import shlex
from pathlib import Path

import pandas as pd
import pytest

from pipeline.cli import compose, main
from pipeline.data.table import read_table
from pipeline.errors import PyrometerError
from pipeline.records.dataset import read_dataset
from pipeline.table_settings import get_text_settings

TABLE = ["+experiment=table", "data.path=sales.xlsx", "data.target=sales"]


def test_the_text_settings_are_the_parameters_of_read_table_that_take_str():
    parameters = inspect.signature(read_table).parameters
    expected = {f"data.{name}" for name, item in parameters.items() if "str" in str(item.annotation)}
    assert set(get_text_settings()) == expected
    assert {key for key, is_list in get_text_settings().items() if is_list} >= {"data.drop", "data.features"}


@pytest.mark.parametrize(
    ("key", "typed", "expected"),
    [
        ("sheet", "2024.10", "2024.10"),
        ("sheet", "Q1, final (é)", "Q1, final (é)"),
        ("sheet", "null", None),
        ("sheet", "'null'", "null"),
        ("decimal", ",", ","),
        ("features", "[1.10,007,true,1e3,1_0,null]", ["1.10", "007", "true", "1e3", "1_0", "null"]),
        ("drop", "[Price (EUR, net), 'a,b]', it's, m[0]]", ["Price (EUR, net)", "a,b]", "it's", "m[0]"]),
        ("drop", "[]", []),
        ("categorical", "01", "01"),
        ("folds", "3", 3),
    ],
)
def test_text_arrives_as_typed_and_the_recorded_command_repeats_it(key, typed, expected):
    job = compose([*TABLE, f"data.{key}={typed}"])
    assert job.data.arguments[key] == expected
    assert compose(shlex.split(job.origin.command)[3:]).data == job.data


def test_another_function_gets_numbers_for_the_same_keys():
    job = compose([*TABLE, "data.function=mine.py:make", "data.features=[1,2]", "data.split=0.8"])
    assert (job.data.arguments["features"], job.data.arguments["split"]) == ([1, 2], 0.8)


def write_experiment(text):
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/mine.yaml").write_text(f"# @package _global_\ndefaults: [table]\n{text}\n")
    return ["+experiment=mine", "--config-dir=conf", *TABLE[1:]]


def test_a_config_file_value_that_yaml_read_as_a_float_is_refused(project):
    with pytest.raises(PyrometerError, match=r"data\.sheet must be text, but was read as 2024\.1\."):
        compose(write_experiment("data: {sheet: 2024.10}"))


@pytest.mark.parametrize("sheets", ["2024.1,2024.10", "choice(2024.1, 2024.10)", None])
def test_a_sweep_reads_each_sheet_and_column_as_typed(project, sheets):
    with pd.ExcelWriter("sales.xlsx") as writer:
        for name, mean in (("2024.1", 100), ("2024.10", 1000)):
            columns = {"1.1": [1.0, 2.0] * 5, "1.10": [3.0, 5.0] * 5, "sales": [mean - 1, mean + 1] * 5}
            pd.DataFrame(columns).to_excel(writer, sheet_name=name, index=False)
    in_file = "hydra: {sweeper: {params: {data.sheet: '2024.1,2024.10'}}}"
    arguments = [*TABLE, f"data.sheet={sheets}"] if sheets else write_experiment(in_file)
    main(["-m", *arguments, "data.features=[1.10]", "data.test_fraction=0", "stage=data", "out=output"])
    for sheet, mean in (("2024.1", 100), ("2024.10", 1000)):
        train = read_dataset(Path(f"output/data.sheet={sheet}/dataset.npz")).train
        assert (train["x"].mean(), train["y"].mean()) == (4, mean)
