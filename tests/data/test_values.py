import csv
import datetime
import io
import random
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pipeline.data import encode
from pipeline.data.needs import Needs
from pipeline.data.table import read_table
from pipeline.errors import PyrometerError
from pipeline.records.encoding import Column, Encoding, Style

THIS_YEAR = datetime.date.today().year


def format_table(cells, separator=",", header=("x", "y")):
    rows = [header, *((cell, str(7 * index % 11)) for index, cell in enumerate(cells))]
    return "".join(separator.join(row) + "\n" for row in rows)


def make_workbook(cells, number_format="General"):
    book = openpyxl.Workbook()
    book.active.append(["x", "y"])
    for index, cell in enumerate(cells):
        book.active.append([cell, 7 * index % 11])
        book.active.cell(index + 2, 1).number_format = number_format
    return book


def get_values(dataset):
    return dataset.train["x"][:, 0].tolist()


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.125", "2.500", "3.750"], [1.125, 2.5, 3.75]),
        (",", ["1.125", "2", "3.375"], [1.125, 2, 3.375]),
        (";", ["1,125", "2", "3,375"], [1.125, 2, 3.375]),
        (";", ["12.500", "980", "7.000"], [12500, 980, 7000]),
        (",", ['"12,500"', "980", '"7,000"'], [12500, 980, 7000]),
        ("\t", ["1.250", "0.500", "2.750"], [1.25, 0.5, 2.75]),
        ("\t", ["12.500", "980", "7.000"], None),
        (";", ["1,250", "2,500", "3,750"], None),
        (",", ["12.500", "980", "7.000"], None),
        (",", ['"1,250"', '"2,500"', '"3,750"'], None),
    ],
)
def test_three_digits_after_a_mark(read_dataset, separator, cells, expected):
    if expected:
        assert get_values(read_dataset(format_table(cells, separator))) == expected
    else:
        with pytest.raises(PyrometerError, match=r"line 2, column 'x'.*data\.decimal"):
            read_dataset(format_table(cells, separator))


def test_an_unused_column_rescales_no_feature(read_dataset, read_new_rows):
    encoding = read_dataset(format_table(["1.5", "2.25", "3"])).encoding
    assert read_new_rows('x,shelves\n2.500,"1,2"\n', encoding).arguments["x"].tolist() == [[2.5]]
    assert read_new_rows("x\n2.500\n", encoding).arguments["x"].tolist() == [[2.5]]


PERCENT_FILES = {
    "text": lambda: format_table(["10%", "25%", "40%"]),
    "typed": lambda: make_workbook([0.1, 0.25, 0.4], "0%"),
}


@pytest.mark.parametrize("training", PERCENT_FILES)
@pytest.mark.parametrize("new", PERCENT_FILES)
def test_percentages_keep_the_training_scale(read_dataset, read_new_rows, training, new):
    dataset = read_dataset(PERCENT_FILES[training]())
    assert get_values(dataset) == {"text": [10, 25, 40], "typed": [0.1, 0.25, 0.4]}[training]
    rows = read_new_rows(PERCENT_FILES[new](), dataset.encoding)
    np.testing.assert_allclose(rows.arguments["x"], dataset.train["x"])


@pytest.mark.parametrize(
    ("training", "cell", "message"),
    [
        (PERCENT_FILES["text"](), "0.1", "fraction or a percentage"),
        (PERCENT_FILES["typed"](), "10", "fraction or a percentage"),
        (format_table(["0.1", "0.2", "0.4"]), "10%", "is in %, and the training column has no unit"),
        (format_table(["$1", "$2", "$4"]), "€3", r"is in €, and the training column has \$"),
    ],
)
def test_another_unit_than_in_training_is_refused(read_dataset, read_new_rows, training, cell, message):
    with pytest.raises(PyrometerError, match=message):
        read_new_rows(format_table([cell]), read_dataset(training).encoding)


@pytest.mark.parametrize(
    "labels",
    [("AA", "Aa", "aa"), ("007", "07", "7"), ("1.1", "1.10", "1.2"), ("NA", "None", "x"), ("1", "1.0", "2")],
)
def test_distinct_labels_stay_distinct(read_dataset, read_new_rows, labels):
    dataset = read_dataset(format_table(labels * 3), categorical="x")
    assert sorted(dataset.encoding.features[0].levels) == sorted(labels) and len(dataset.train["y"]) == 9
    for index, label in enumerate(labels):
        rows = read_new_rows(format_table([label]), dataset.encoding)
        assert rows.arguments["x"].tolist() == [dataset.train["x"][index].tolist()]


@pytest.mark.parametrize(
    ("text", "settings", "row_count"),
    [
        (format_table(['"EU"', '"NA"', '"US"', "NA"] * 3, header=('"x"', '"y"')), {}, 9),
        (format_table(["EU", "NA", "US"] * 3), {}, 9),
        (format_table(["EU", "NA", "US"] * 3), {"missing": "NA"}, 6),
        (format_table(["EU", "NA", "US"] * 3) + "EU,NA\n", {}, 6),
        (format_table(["red", "NA", "blue"] * 3), {}, 6),
        (format_table(["red", "NA", "blue"] * 3), {"missing": []}, 9),
        (format_table(["1", "-999", "4"] * 3), {"missing": [-999]}, 6),
        (format_table(["1", "#DIV/0!", "4"] * 3), {}, 6),
    ],
)
def test_na_is_a_label_or_a_missing_value(read_dataset, text, settings, row_count):
    assert len(read_dataset(text, **settings).train["y"]) == row_count


def test_na_is_no_third_label_of_a_binary_target(read_dataset):
    dataset = read_dataset(format_table(["POS", "NEG", "NA"] * 3), "x", target_type="binary")
    assert dataset.classes == ("NEG", "POS")


def test_a_format_1_encoding_reads_as_it_did(read_new_rows):
    features = (Column("x", "number"), Column("city", "category", ("Bonn", "Köln")), Column("born", "date"))
    encoding = Encoding(features=features, target=Column("y", "number"), target_type="number", style=Style())
    rows = read_new_rows('"x","city","born"\n12%,"KÖLN",1/31/55\n5%,"NA",1/31/70\n', encoding)
    assert rows.arguments["x"].tolist() == [[12, 1, (pd.Timestamp("2055-01-31") - pd.Timestamp(0)).days]]


@pytest.mark.parametrize(
    ("cells", "settings", "expected"),
    [
        (["1/31/65", "2/15/72", "3/20/88"], {}, "1965-01-31"),
        (["15-Feb-70", "20-Mar-74", "25-Apr-88"], {}, "1970-02-15"),
        (["Sept 5, 2021", "Oct 6, 2021", "Monday, May 3, 2021"], {}, "2021-09-05"),
        (["2021Q2", "2021-Q3", "2022Q1"], {}, "2021-04-01"),
        (["1/31/65", "2/15/72", "3/20/88"], {"first_year": 2000}, "2065-01-31"),
        (["24-01-31", "24-02-15", "24-03-02"], {"date_order": "year_first"}, "2024-01-31"),
        (["24-01-11", "24-02-15", "24-03-02"], {}, "could have the day or the year first"),
        (["24/01/11", "24/02/15", "24/03/02"], {}, "could have the day or the year first"),
        ([f"1/31/{(THIS_YEAR + 3) % 100}", "2/15/72", "3/20/88"], {}, r"data\.first_year"),
        (["1/31/2020", "2/15/2020", "20/3/2020"], {}, "line 4.*is not a date like"),
    ],
)
def test_dates_are_read_or_refused(read_dataset, cells, settings, expected):
    if expected[0].isdigit():
        days = get_values(read_dataset(format_table(cells, ";"), features="x", **settings))[0]
        assert str(np.datetime64(int(days), "D")) == expected
    else:
        with pytest.raises(PyrometerError, match=expected):
            read_dataset(format_table(cells, ";"), features="x", **settings)


def test_new_dates_take_the_training_order_and_century(read_dataset, read_new_rows):
    encoding = read_dataset(format_table(["1/31/2024", "2/15/2024", "3/20/2025"]), features="x").encoding
    days = read_new_rows("x\n2/3/60\n", encoding).arguments["x"].item()
    assert str(np.datetime64(int(days), "D")) == "2060-02-03"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_workbook([1.125, 2.5, "3,5"]), [1.125, 2.5, 3.5]),
        (make_workbook([1.125, "#N/A", 2.375, 12.125]), [1.125, 2.375, 12.125]),
        (make_workbook([10, 20, 45], '0"%"'), [10, 20, 45]),
        (make_workbook(["1.10", "1.1"] * 2), [1, 0, 1, 0]),
        (make_workbook([True, False] * 2), [1, 0, 1, 0]),
        (pd.DataFrame({"x": ["10", "20"] * 2, "y": [3, 1, 4, 1]}), [0, 1, 0, 1]),
        (pd.DataFrame({"x": ["NA", "Asia"] * 2, "y": [3, 1, 4, 1]}), [1, 0, 1, 0]),
        (pd.DataFrame({"x": map(Decimal, ["1.250", "2.500", "7"]), "y": [3, 1, 4]}), [1.25, 2.5, 7]),
    ],
)
def test_typed_cells_are_taken_as_typed(read_dataset, content, expected):
    assert get_values(read_dataset(content)) == expected


def test_the_decimal_setting_changes_no_typed_number(read_dataset):
    assert get_values(read_dataset(make_workbook([1.125, 2.375, 4]), decimal="comma")) == [1.125, 2.375, 4]


def test_a_formula_with_no_result_is_refused_unless_it_is_a_total(read_dataset):
    with pytest.raises(PyrometerError, match="line 3, column 'x': '=B3' is a formula with no stored result"):
        read_dataset(make_workbook([1, "=B3", 4, 2]))
    book = make_workbook([1, 5, 4])
    book.active.append(["Total", "=SUM(B2:B4)"])
    assert get_values(read_dataset(book)) == [1, 5, 4]


def test_merged_cells_are_filled_and_hidden_rows_are_reported(read_dataset):
    book = make_workbook(["a", None, "b", None])
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("A4:A5")
    book.active.row_dimensions[3].hidden = True
    book.copy_worksheet(book.active).sheet_state = "hidden"
    dataset = read_dataset(book)
    assert get_values(dataset) == [0, 0, 1, 1] and "1 hidden rows" in " ".join(dataset.notes)


def test_the_test_sheet_can_be_chosen(write_table):
    book = make_workbook([1, 5, 4])
    book.copy_worksheet(book.active).title = "later"
    book["later"]["A2"] = 8
    settings = dict.fromkeys(("path", "test_path"), str(write_table(book))) | {
        "target": "y",
        "sheet": "Sheet",
    }
    with pytest.raises(PyrometerError, match=r"Choose one with data\.test_sheet"):
        read_table(**settings)
    assert read_table(**settings, test_sheet="later").held_out["test"]["x"][:, 0].tolist() == [8, 5, 4]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_setting(tmp_path, encoding):
    (path := tmp_path / "t.csv").write_text(format_table(["Bonn", "Köln"] * 3), encoding=encoding)
    with pytest.raises(PyrometerError, match=r"not UTF-8 text.*data\.encoding"):
        read_table(path=str(path), target="y")
    assert read_table(path=str(path), target="y", encoding=encoding).features == ("x=Köln",)


def test_names_that_would_collide_stay_distinct(read_dataset):
    columns = {
        "a": ["a", "b"] * 2,
        "a=b": [1, 5, 2, 2],
        "c d": [2, 1, 4, 4],
        "c\nd": [3, 3, 1, 2],
        "y": [3, 1, 4, 1],
    }
    assert read_dataset(pd.DataFrame(columns)).features == ("a=b", "a=b (2)", "c d", "c\\nd")
    with pytest.raises(PyrometerError, match="each match the model's argument 'c_d'"):
        read_dataset(
            pd.DataFrame(columns).assign(**{"C-D": 1}), model_needs=lambda: Needs(arguments=("c_d",))
        )


def test_the_indicator_limit_is_checked_before_encoding(read_dataset, monkeypatch):
    monkeypatch.setattr(encode, "MAX_INDICATOR_VALUES", 17)
    monkeypatch.setattr(encode, "encode_labels", pytest.fail)
    with pytest.raises(PyrometerError, match="9 rows x 2 indicators exceed the limit of 17"):
        read_dataset(format_table("abc" * 3))


def make_random_table(generator):
    """Return a table's text, its numbers, and whether it is a plain CSV file."""
    separator, decimal = generator.choice(",;\t|"), generator.choice(".,")
    thousands = generator.choice(["", "", {".": ",", ",": "."}[decimal], "\xa0", "'"])
    row_count = generator.randint(8, 30)
    formats = [(generator.choice([0, 0, 1, 2, 3, 3]), 10 ** generator.randint(1, 7)) for _ in range(3)]
    if (separator, thousands) in (
        (",", "."),
        (";", ","),
    ):  # else it may be, byte for byte, a file of pandas or R
        formats[0] = (2, formats[0][1])
    values = np.array(
        [
            [round(generator.uniform(0.1, 1) * scale, digits) for digits, scale in formats]
            for _ in range(row_count)
        ]
    )

    def format_row(label, row):
        cells = (f"{value:,.{digits}f}" for value, (digits, _) in zip(row, formats, strict=True))
        return [label, *(cell.translate({ord(","): thousands, ord("."): decimal}) for cell in cells)]

    rows = [format_row(generator.choice(["a", "a", "a; b", 'a "c"']), row) for row in values]
    total = format_row(generator.choice(["Total", "Summe", "", "Kokku"]), values.sum(axis=0))
    average = format_row("Average", values.mean(axis=0))
    rows = generator.choice([rows, rows, [*rows, total], [total, *rows], [*rows, total, average]])
    if generator.random() < 0.3:
        rows.insert(generator.randrange(len(rows)), [""] * 4)
    title = generator.choice([[], [["Report, 2024"], []]])
    footnote = generator.choice([[], [[], ["Source: office"]]])
    file = io.StringIO()
    quoting = generator.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(
        file, delimiter=separator, quoting=quoting, lineterminator=generator.choice(["\n", "\r\n"])
    )
    writer.writerows([*title, ["label", "u", "v", "y"], *rows, *footnote])
    return file.getvalue(), values, (separator, decimal, thousands) == (",", ".", "")


@pytest.mark.parametrize("seed", range(4))
def test_random_tables_give_their_numbers_or_a_refusal(read_dataset, seed):
    generator, refusal_count = random.Random(seed), 0
    for _ in range(50):
        text, expected, is_plain = make_random_table(generator)
        try:
            train = read_dataset(text, features=["u", "v"]).train
        except PyrometerError as error:
            assert not is_plain and "data.decimal" in str(error), text
            refusal_count += 1
        else:
            assert np.c_[train["x"], train["y"]].tolist() == expected.tolist(), text
    assert refusal_count < 15
