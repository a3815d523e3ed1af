import pytest

from pipeline.data.cells import read_cells
from pipeline.data.new_rows import encoded_rows
from pipeline.data.table import read_table


@pytest.fixture
def write_table(tmp_path):
    """Write text, a DataFrame as Parquet, or a workbook."""

    def write(content, stem="train"):
        if isinstance(content, str):
            (path := tmp_path / f"{stem}.csv").write_bytes(content.encode())
        elif hasattr(content, "to_parquet"):
            content.to_parquet(path := tmp_path / f"{stem}.parquet")
        else:
            content.save(path := tmp_path / f"{stem}.xlsx")
        return path

    return write


@pytest.fixture
def read_dataset(write_table):
    def read(content, target="y", **settings):
        return read_table(path=str(write_table(content)), target=target, test_fraction=0, **settings)

    return read


@pytest.fixture
def read_new_rows(write_table):
    def read(content, encoding):
        cells = read_cells(write_table(content, "new"), encoding.inputs[0].name, labels=encoding.labels)
        return encoded_rows(cells, encoding, None)

    return read
