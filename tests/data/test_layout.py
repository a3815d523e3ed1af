import numpy as np
import pandas as pd
import pytest

from pipeline.errors import PyrometerError

STAFF = np.array([4, 9, 3, 7, 12, 5, 8, 6, 11, 4, 10, 7])
SALES = np.array([120.5, 310, 95.25, 204, 388.5, 161, 240, 199.75, 342, 133, 291, 226.5])
HEADER = "shop,staff,y\n"
ROWS = [f"{'abc'[index // 4]},{STAFF[index]},{SALES[index]}\n" for index in range(12)]
BODY = "".join(ROWS)


def format_summary(label, statistic=np.sum, rows=slice(None)):
    return f"{label},{statistic(STAFF[rows]):.2f},{statistic(SALES[rows]):.2f}\n"


def format_blocks(label, statistic=np.sum, step=1):
    blocks = [slice(start, start + 4) for start in (0, 4, 8)]
    parts = [("".join(ROWS[rows]), format_summary(label, statistic, rows))[::step] for rows in blocks]
    return "".join(map("".join, parts))


SUMMARIES = {
    "total and average": (BODY + format_summary("Total") + format_summary("Average", np.mean), 2),
    "total first": (format_summary("TOTAL:") + BODY, 1),
    "total and footnotes": (BODY + format_summary("Total") + "Source: office,,\n* provisional\n", 1),
    "average": (BODY + format_summary("Moyenne", np.mean), 1),
    "statistics": (BODY + format_summary("Min", np.min) + format_summary("Median", np.median), 2),
    "unlabelled": (BODY + format_summary(""), 1),
    "unknown language": (BODY + format_summary("Yhteensä") + format_summary("Keskiarvo", np.mean), 2),
    "unknown language first": (format_summary("Összesen") + BODY, 1),
    "one column summed": (BODY + f",,{SALES.sum()}\n", 1),
    "subtotals": (format_blocks("Subtotal") + format_summary("Grand total"), 4),
    "subtotals first": (format_blocks("Summe", step=-1), 3),
    "block averages": (format_blocks("Average", np.mean), 3),
    "unlabelled subtotals": (format_blocks("") + format_summary(""), 4),
    "subtotals in an unknown language": (format_blocks("Välisumma"), 3),
    "subtotals at the end": (BODY + "".join(format_blocks("Total").splitlines(True)[4::5]), 3),
    "unknown statistics after a total": (BODY + format_summary("Total") + "N,12,12\n", 2),
    "mean and variance": (BODY + format_summary("Mean", np.mean) + format_summary("Variance", np.var), 2),
    "label among numbers": (BODY + ",Total,9999\n", 1),
}


@pytest.mark.parametrize("layout", SUMMARIES)
def test_summary_rows_are_removed_and_counted(read_dataset, layout):
    body, count = SUMMARIES[layout]
    dataset = read_dataset(HEADER + body)
    assert dataset.train["y"].tolist() == SALES.tolist()
    assert dataset.features == ("shop=b", "shop=c", "staff")
    assert any(note.startswith(f"Left out {count} line") and "totals" in note for note in dataset.notes)


@pytest.mark.parametrize("label", ["Total", "Average", "Max", "Total Energies"])
@pytest.mark.parametrize("indices", [[11], [0], [3, 7, 11], [8, 9, 10, 11]])
@pytest.mark.parametrize("has_total", [False, True])
def test_a_category_named_like_a_summary_is_data(read_dataset, label, indices, has_total):
    rows = [label + row[1:] if index in indices else row for index, row in enumerate(ROWS)]
    dataset = read_dataset(HEADER + "".join(rows) + format_summary("Sum") * has_total)
    assert dataset.train["y"].tolist() == SALES.tolist() and label in dataset.encoding.labels


@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, 3] * 4, [1, 1, 2, 4, 8, 16][:4], [0, 0, 1, 0, 0, 1]])
def test_a_sum_by_coincidence_is_data(read_dataset, values):
    text = "x,y\n" + "".join(f"{value},{2 * value}\n" for value in values)
    assert read_dataset(text).train["x"][:, 0].tolist() == values


@pytest.mark.parametrize("max_value", [1, 5])
def test_small_integers_under_such_labels_are_data(read_dataset, max_value):
    generator = np.random.default_rng(0)
    for _ in range(20):
        frame = pd.DataFrame(generator.integers(0, max_value + 1, (20, 2)), columns=["x", "y"])
        frame["grade"] = generator.choice(["Poor", "Average", "Good", "Total"], 20)
        assert len(read_dataset(frame.to_csv(index=False)).train["y"]) == 20


def test_a_lone_row_named_like_a_summary_is_reported(read_dataset):
    notes = " ".join(read_dataset(HEADER + BODY + "Average,3,100\n").notes)
    assert "13 training rows" in notes and "Line 14 of train.csv has a summary's label" in notes


@pytest.mark.parametrize(
    ("rows", "lines"),
    [
        ("Total,70,2000\n", [14]),
        ("All,84,2650\n", [14]),
        (format_summary("Total") + "Share,100,100\n", [14, 15]),
    ],
)
def test_a_row_that_may_be_a_summary_is_refused_until_the_setting_decides(read_dataset, rows, lines):
    with pytest.raises(
        PyrometerError, match=rf"line {lines[-1]}: .* looks like a total.*data\.summary_lines"
    ):
        read_dataset(HEADER + BODY + rows)
    assert read_dataset(HEADER + BODY + rows, summary_lines=lines).train["y"].tolist() == SALES.tolist()
    assert len(read_dataset(HEADER + BODY + rows, summary_lines=[]).train["y"]) == 12 + len(lines)
    with pytest.raises(PyrometerError, match="has 99, which is no row"):
        read_dataset(HEADER + BODY + rows, summary_lines=[99])


DOSES = 2 ** np.arange(12)
DESIGNS = {
    "doubling doses": {"x": DOSES, "y": 3 * DOSES},
    "halving doses": {"x": DOSES[::-1], "y": DOSES[::-1] / 8},
    "centre point": {"a": [-1, 1] * 4 + [0], "b": [-1, -1, 1, 1] * 2 + [0], "y": [*range(1, 9), 4.5]},
}


@pytest.mark.parametrize("design", DESIGNS)
def test_the_last_run_of_a_designed_experiment_is_data(read_dataset, design):
    frame = pd.DataFrame(DESIGNS[design]).rename(index="run {}".format).rename_axis("run")
    assert read_dataset(frame.to_csv()).train["y"].tolist() == frame["y"].tolist()


FRAME = pd.DataFrame({"staff": STAFF, "y": SALES})
R_ROWS = "".join(f'"{index}" {STAFF[index]} {SALES[index]}\n' for index in range(12))
LAYOUTS = {
    "write.table": '"staff" "y"\n' + R_ROWS,
    "write.table with tabs": ("staff y\n" + R_ROWS).replace(" ", "\t").replace('"', ""),
    "write.table with commas": ('"staff" "y"\n' + R_ROWS).replace(" ", ","),
    "multi-index": pd.concat({"a": FRAME[:6], "b": FRAME[6:]}).to_csv(),
    "two header rows": pd.concat({"shops": FRAME}, axis=1).to_csv(),
    "metadata": "sep=,\nTarget,y\n\n" + FRAME.to_csv(),
    "separators after the rows only": FRAME.to_csv(index=False).replace("\n", ",\n").replace("y,", "y"),
    "comment": FRAME.to_csv().replace("\n5,", "\n# second half\n5,"),
    "multi-line cells": FRAME.assign(remark=['5" pipe,\n\nsee "plan", page two'] * 12).to_csv(),
    "spaces before quotes": FRAME.assign(remark="a,b").to_csv().replace(',"', ', "'),
    "ditto marks": "site\tstaff\ty\n" + "".join(f'"\t{x}\t{y}\n' for x, y in zip(STAFF, SALES, strict=True)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_give_the_same_rows(read_dataset, layout):
    dataset = read_dataset(LAYOUTS[layout])
    assert np.c_[dataset.train["x"], dataset.train["y"]].tolist() == FRAME.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,y\nb,1\n",2\n",3\nc,4\n', "line 3: a quote is not closed"),
        ('y,a\n1,b\n2,"\n3,"\n4,c\n', "line 3: a quote is not closed"),
        ('x,y,a\n1,2,"two\nlines"\n\n3,big,b\n4,5,b\n', "line 5, column 'y': 'big'"),
        ("x,y\n1,5,3\n2,5,4\n3,5,6\n", "line 2: 3 cells"),
        ("x,a,y\n1,b,3\n2,c,4\n3,b\n", "line 4: 2 cells"),
    ],
)
def test_a_malformed_row_is_refused_with_its_line(read_dataset, text, message):
    with pytest.raises(PyrometerError, match=message):
        read_dataset(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('staff\n3\n""\n8\n', [True, False, True]),
        ("staff\n3\n\n8\n", [True, False, True]),
        ('staff\n3\n8\n""\n\n', [True, True, False]),
        ("staff,other\n,\n3,1\n,\n", [False, True, False]),
    ],
)
def test_a_blank_row_to_predict_keeps_its_index(read_dataset, read_new_rows, text, expected):
    assert read_new_rows(text, read_dataset(FRAME).encoding).complete.tolist() == expected


def test_one_column_with_decimal_commas_has_no_row_names(read_dataset, read_new_rows):
    rows = read_new_rows('"staff"\n1,5\n2,5\n', read_dataset(FRAME).encoding)
    assert rows.arguments["x"].tolist() == [[1.5], [2.5]]


def test_each_removed_line_is_counted_by_cause(read_dataset):
    text = "Shops\n" + HEADER + "\n,,\n" + BODY + HEADER + "a,,1\n" + "Source: office\n"
    notes = "\n".join(read_dataset(text).notes)
    for expected in (
        "(1): above",
        "(3): empty",
        "(4): empty",
        "(17): the header",
        "(19): comm",
        "1 of the 13",
    ):
        assert expected in notes
