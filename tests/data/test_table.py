import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pipeline.data import cells
from pipeline.data.needs import Needs
from pipeline.data.new_rows import encoded_rows
from pipeline.data.table import read_table
from pipeline.errors import PyrometerError

CLEAN = """\
area,city,price
50.5,Bonn,1200.5
61.25,Köln,1500
72,Bonn,1750.25
80.5,Köln,2100
95,Bonn,2400.75
120.5,Köln,3300
"""
X = [[50.5, 0], [61.25, 1], [72, 0], [80.5, 1], [95, 0], [120.5, 1]]
Y = [1200.5, 1500, 1750.25, 2100, 2400.75, 3300]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, target="price", test_fraction=0, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(path=str(tmp_path / "t.csv"), target=target, test_fraction=test_fraction, **options)

    return read


def frame():
    return pd.read_csv(io.StringIO(CLEAN))


def with_column(name, values):
    return frame().assign(**{name: values}).to_csv(index=False)


FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "thousands points": re.sub(r";(\d)(\d{3})", r";\1.\2", EUROPEAN),
    "quoted thousands": re.sub(r",(\d)(\d{3}\S*)", r',"$\1,\2"', CLEAN),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": "Houses, 2024\n\n" + CLEAN,
    "title that is the target's name": "price;;\n;;\n" + EUROPEAN,
    "pandas index": frame().to_csv(),
    "pandas index read back": frame().to_csv().replace(",area", "Unnamed: 0,area"),
    "spaces and case": CLEAN.replace(",", " , ").replace("price", "PRICE"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "total row": CLEAN + "479.75,,12251.5\n".replace("479.75,,", ",Total,"),
    "id": with_column("house_id", [7, 3, 99, 12, 5, 8]),
    "text id": with_column("address", list("abcdef")),
    "dates": with_column("sold", [f"2024-01-0{day}" for day in range(1, 7)]),
    "missing values": CLEAN + "NA,Bonn,900\n44,,800\n30,Köln,\n",
    "repeated header": CLEAN.replace("72,", "area,city,price\n72,"),
    "constant": with_column("country", "DE"),
    "repeated id": with_column("agent_id", [7, 3, 7, 3, 7, 3]),
    "repeated text id": with_column("Agent ID", ["A1", "B2", "C3", "D4", "A1", "B2"]),
    "a few comments": with_column("Comments", ["sold twice", None, None, "damp", None, None]),
    "free text": with_column(
        "remark",
        ["a fine old house, with a view", "needs a new roof by next year"] * 2
        + ["the seller is in no hurry", "it is close to the station"],
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_gives_the_clean_result(read, form):
    dataset = read(FORMS[form])
    assert dataset.features == ("area", "city=Köln")
    assert dataset.train["x"].tolist() == X
    assert dataset.train["y"].tolist() == Y


def predicted_x(path, encoding, **options):
    rows = encoded_rows(cells.read_cells(path, "area", **options), encoding, None)
    return rows.arguments["x"].tolist()


@pytest.mark.parametrize("form", FORMS)
def test_rows_to_predict_may_be_saved_in_any_of_those_forms(read, tmp_path, form):
    (tmp_path / "new.csv").write_bytes(FORMS[form].encode())
    without_a_target = [[30, 1]] if form == "missing values" else []
    assert predicted_x(tmp_path / "new.csv", read(CLEAN).encoding) == X + without_a_target


@pytest.mark.parametrize(
    ("training", "new", "area"),
    [
        (EUROPEAN, "area;city\n1.250;Bonn", 1250),
        (EUROPEAN, "area;city\n1,250;Bonn", 1.25),
        (CLEAN, "area,city\n1.250,Bonn", 1.25),
    ],
    ids=["thousands", "comma", "point"],
)
def test_one_ambiguous_row_is_read_as_the_training_file_was(read, tmp_path, training, new, area):
    (tmp_path / "new.csv").write_text(new)
    assert predicted_x(tmp_path / "new.csv", read(training).encoding) == [[area, 0]]
    with pytest.raises(PyrometerError, match="decimal or a thousands mark"):
        predicted_x(tmp_path / "new.csv", read(CLEAN if ";" in new else EUROPEAN).encoding)


def test_a_last_row_of_a_known_category_is_no_summary(read, tmp_path):
    encoding = read(CLEAN.replace("Bonn", "Average")).encoding
    (tmp_path / "new.csv").write_text("city,area\nAverage,40\n")
    assert predicted_x(tmp_path / "new.csv", encoding, labels=encoding.labels) == [[40, 0]]


def test_the_sheet_with_the_target_is_found_or_must_be_named(read, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"about": ["houses"]}).to_excel(book, sheet_name="Notes")
        frame().to_excel(book, sheet_name="2023")
        frame().rename(columns={"price": "rent"})[:4].to_excel(book, sheet_name="2024")
    dataset = read_table(path=str(path), target="price", test_fraction=0)
    assert dataset.train["y"].tolist() == Y
    with pytest.raises(PyrometerError, match="sheets 2023, 2024"):
        predicted_x(path, dataset.encoding)
    assert predicted_x(path, dataset.encoding, sheet="2024") == X[:4]


@pytest.mark.parametrize(("suffix", "limit"), [("csv", "MAX_MEGABYTES"), ("xlsx", "MAX_UNPACKED_MEGABYTES")])
def test_a_file_past_the_limit_is_refused_before_the_model_is_imported(tmp_path, monkeypatch, suffix, limit):
    path = tmp_path / f"t.{suffix}"
    frame().to_csv(path) if suffix == "csv" else frame().to_excel(path)
    monkeypatch.setattr(cells, limit, 1e-4)
    with pytest.raises(PyrometerError, match=r"0\.0001 MB"):
        read_table(path=str(path), target="price", model_needs=pytest.fail)


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_excel_and_parquet_give_the_same_data(read, tmp_path, suffix):
    path = tmp_path / f"größe (1).{suffix}"
    frame().to_excel(path, startrow=2) if suffix == "xlsx" else frame().to_parquet(path)
    assert read_table(path=str(path), target="price", test_fraction=0).digest() == read(CLEAN).digest()
    assert predicted_x(path, read(CLEAN).encoding) == X


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("72,", "big,"), "line 4, column 'area': 'big'"),
        (CLEAN.replace("2100", "inf"), "line 5, column 'price': 'inf'"),
        (CLEAN.replace("2100", "1e999"), "line 5, column 'price': '1e999'"),
        (CLEAN.replace("2100", "2,100"), "line 5: 4 cells"),
        (CLEAN.replace("72,Bonn", "72"), "line 4: 2 cells"),
        (CLEAN.replace("72,Bonn", '72,"Bonn'), "line 4: a quote is not closed"),
        (CLEAN.replace("city", "area"), "2 columns named 'area'"),
        (CLEAN.replace("price", "prize"), "no column 'price'. Did you mean 'prize'"),
        (CLEAN.replace("2100", "€2100"), "line 5, column 'price': '€2100'"),
        ("x;price\n1;1.200\n2;1.500\n3;2.100\n", "line 2, column 'price': '1.200' could have"),
        (with_column("floor", [f"{size} m2" for size in range(6)]), "line 2, column 'floor'"),
        (with_column("age", [1, 2, None, None, None, None]), "4 of the 6 rows of t.csv lack a value"),
        ("area,price\n", "needs a header and rows"),
        ("", "needs a header and rows"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_ambiguous_is_named(read, text, message):
    with pytest.raises(PyrometerError, match=re.escape(message)):
        read(text)


def test_the_decimal_setting_settles_an_ambiguous_file(read):
    text = "x;price\n1;1.200\n2;1.500\n3;2.100\n"
    assert read(text, decimal="comma").train["y"].tolist() == [1200, 1500, 2100]
    assert read(text, decimal="point").train["y"].tolist() == [1.2, 1.5, 2.1]


def test_missing_values_and_unused_columns_are_reported(read):
    assert "3 of the 9 rows of t.csv lack a value (1 in 'price', 1 in 'area', 1 in 'city')" in " ".join(
        read(FORMS["missing values"]).notes
    )
    assert "Left out column 'house_id', which is an id." in read(FORMS["id"]).notes


def test_columns_can_be_chosen_dropped_and_made_categories(read):
    text = with_column("zone", [1, 2, 3, 1, 2, 3])
    assert read(text, features=["Zone"]).features == ("zone",)
    assert read(text, drop="city", categorical=["zone"]).features == ("area", "zone=2", "zone=3")


def test_scales_come_from_the_training_rows_alone(read):
    dataset = read(CLEAN, test_fraction=0.34)
    train, test = dataset.train, dataset.held_out["test"]
    assert sorted([*train["y"], *test["y"]]) == Y and len(test["y"]) == 2
    assert test["y_mean"] == train["y"].mean() != np.mean(Y)
    np.testing.assert_allclose(test["x_sd"][0], train["x"][:, 0].std())


def test_a_test_file_is_matched_by_name_and_its_categories_must_be_known(read, tmp_path):
    test = tmp_path / "test.csv"
    test.write_text("Price;City;Area\n999,5;Köln;40\n", encoding="utf-8")
    rows = read(CLEAN, test_path=str(test)).held_out["test"]
    assert (rows["x"].tolist(), rows["y"].tolist()) == ([[40, 1]], [999.5])
    test.write_text("price,city,area\n999,Ulm,40\n")
    with pytest.raises(PyrometerError, match=r"line 2, column 'city'.*'Ulm'"):
        read(CLEAN, test_path=str(test))


@pytest.mark.parametrize(
    ("values", "target_type", "y", "classes"),
    [
        (["yes", "no", "No", "yes", "yes", "no"], "binary", [1, 0, 0, 1, 1, 0], ("no", "yes")),
        ([1.0, 0.0, 0.0, 1.0, 1.0, 0.0], "binary", [1, 0, 0, 1, 1, 0], ("0", "1")),
        ([10, 2, 9, 10, 2, 9], "class", [2, 0, 1, 2, 0, 1], ("2", "9", "10")),
        ([0, 3, 1, 0, 7, 2], "count", [0, 3, 1, 0, 7, 2], ()),
    ],
)
def test_a_target_is_read_as_the_model_needs_it(read, values, target_type, y, classes):
    dataset = read(with_column("price", values), model_needs=lambda: Needs(target_type))
    assert (dataset.train["y"].tolist(), dataset.classes) == (y, classes)
    assert dataset.train.get("classes", 0) == len(classes)


@pytest.mark.parametrize(
    ("values", "target_type", "message"),
    [
        ([0, 3, -1, 0, 7, 2], "count", "line 4, column 'price': '-1' is not a count"),
        ([0, 3, 1, 0.5, 7, 2], "count", "line 5, column 'price': '0.5' is not a count"),
        (["yes", "no"] * 3, "number", "holds labels .*'no', 'yes'.* model=logistic"),
        (["a", "b", "c"] * 2, "count", "model=softmax"),
        (["yes", "no", "yes", "no", "ys", "no"], "binary", "line 6, column 'price': 'ys' is one of 3"),
        (Y, "class", "too many for classes. For numbers, use model=linear"),
    ],
)
def test_a_target_that_the_model_cannot_take_is_explained(read, values, target_type, message):
    with pytest.raises(PyrometerError, match=message):
        read(with_column("price", values), target_type=target_type)


def test_a_model_gets_the_columns_that_it_names(read):
    text = CLEAN.replace("area", "Area (m2)") + "44,,800\n"
    train = read(text, model_needs=lambda: Needs(arguments=("area_m2", "price"))).train
    assert train["area_m2"].tolist() == [*(row[0] for row in X), 44] and train["price"].tolist() == [*Y, 800]


@pytest.mark.parametrize("names", [("X", "Y"), ("inputs", "labels"), ("x", "obs"), ("inputs", "price")])
def test_a_model_may_have_its_own_names_for_x_and_y(read, names):
    train = read(CLEAN, model_needs=lambda: Needs(arguments=names)).train
    assert (train[names[0]].tolist(), train[names[1]].tolist()) == (X, Y)


@settings(max_examples=25, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    values=st.lists(st.floats(-1e12, 1e12), min_size=3, max_size=8, unique=True),
    style=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("\t", ",")]),
)
def test_any_numbers_survive_any_style(read, values, style):
    table = pd.DataFrame({"x": np.arange(len(values)) + 0.5, "price": values})
    assert read(table.to_csv(sep=style[0], decimal=style[1])).train["y"].tolist() == values
