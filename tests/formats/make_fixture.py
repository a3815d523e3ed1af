"""Stores a small run of each kind with the installed version: python tests/formats/make_fixture.py

Run it when a new format is introduced. The archives of earlier formats stay as they are.
"""

import contextlib
import getpass
import json
import shutil
import socket
import sqlite3
import sys
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import pipeline
from pipeline.cli import main
from pipeline.inference import checkpoints
from pipeline.records.format import FORMAT

# Fixed, because stored files hold absolute paths.
PROJECT_DIRECTORY = Path("/tmp/pyrometer-fixture")
MODEL = """\
import pyro
import pyro.distributions as dist


def model(x, y=None, prior_sd=10.0):
    slope = pyro.sample("slope", dist.Normal(0.0, prior_sd))
    noise = pyro.sample("noise", dist.HalfNormal(1.0))
    with pyro.plate("row", len(x)):
        pyro.sample("y", dist.Normal(slope * x, noise), obs=y)
"""
NUTS = ["methods=[nuts]", "nuts.chains=2", "nuts.draws=100", "tracking.uri=mlflow.db"]
TABLE = ["+experiment=table", "data.path=shops.csv", "data.target=sales", *NUTS]
CUSTOM = ["+experiment=custom", "model.path=model.py:model", "data.path=data.json", *NUTS]
ROWS_BY_RUN = {
    "hierarchical": "new_shops.csv",
    "logistic": "new_shops.csv",
    "custom": "new.json",
    "sweep/model.prior_sd=1": "new.json",
    "sweep/model.prior_sd=5": "new.json",
    "saved": "new.json",
}


def write_inputs():
    random = np.random.default_rng(0)
    discount, shop = random.integers(0, 40, 32), np.arange(32) % 4
    sales = 100 + 5 * discount + 10 * shop + random.normal(0, 5, 32)
    table = pd.DataFrame(
        {
            "discount": [f"{value}%" for value in discount],
            "area": random.uniform(1, 9, 32).round(2),
            "city": random.choice(["Bonn", "Bonn", "bonn", "Köln", "Köln"], 32),
            "opened": [f"{13 + index % 15}.0{1 + index % 9}.2{index % 4}" for index in range(32)],
            "shop": [f"S{index}" for index in shop],
            "busy": np.where(sales + random.normal(0, 40, 32) > 210, "yes", "no"),
            "sales": sales.round(1),
        }
    )
    table.to_csv("shops.csv", sep=";", decimal=",", index=False)
    Path("new_shops.csv").write_text(
        "discount;area;city;opened;shop\n10%;1,250;Bonn;01.02.23;S1\n30%;4;Köln;20.03.21;S9\n"
    )
    x = random.normal(size=12).round(2)
    data = {"x": x.tolist(), "y": (2 * x + random.normal(0, 0.3, 12)).round(2).tolist()}
    Path("data.json").write_text(json.dumps(data))
    Path("new.json").write_text('{"x": [-1.0, 0.5]}')
    Path("model.py").write_text(MODEL)
    return data


def store_runs():
    data = write_inputs()
    features = "data.features=[discount,area,city,opened]"
    main([*TABLE, features, "model=hierarchical", "data.group=shop", "name=hierarchical"])
    main([*TABLE, features, "model=logistic", "data.target=busy", "data.folds=2", "name=logistic"])
    main([*CUSTOM, "methods=[svi,nuts]", "svi.steps=200", "svi.draws=200"])
    main(["-m", *CUSTOM, "model.prior_sd=1,5", "name=sweep"])
    main(["+experiment=calibration", "calibration.datasets=10", "data.test_rows=10", *NUTS])
    for stage in ("data", "fit"):
        main([*CUSTOM, "name=staged", f"stage={stage}"])
    with socket.socket() as closed_port, contextlib.suppress(SystemExit):
        closed_port.bind(("127.0.0.1", 0))
        main([*CUSTOM, "name=unlogged", f"tracking.uri=http://127.0.0.1:{closed_port.getsockname()[1]}"])
    with (
        mock.patch.object(checkpoints, "FIRST_SECONDS", 0),
        mock.patch("pipeline.fits.pictures.make_pictures", side_effect=KeyboardInterrupt),
        contextlib.suppress(SystemExit),
    ):
        main([*CUSTOM, "name=interrupted"])
    sys.path.append(str(PROJECT_DIRECTORY))
    pipeline.fit(__import__("model").model, data, chains=2, draws=100).save("results/saved")
    for run, rows in ROWS_BY_RUN.items():
        pipeline.load(f"results/{run}").predict(rows).to_csv(f"results/{run}.predicted.csv", index=False)


def remove_private_values():
    for file in Path().rglob("report.html"):  # megabytes of Plotly follow the head's first tags
        file.write_text("".join(file.read_text().partition("</title>")[:2]))
    for file in Path().rglob("journal.json"):
        journal = json.loads(file.read_text())
        for entry in journal["entries"]:
            entry["tags"] |= {"host": "host", "mlflow.user": "user"}
        file.write_text(json.dumps(journal))
    with contextlib.closing(sqlite3.connect("mlflow.db", isolation_level=None)) as store:
        store.execute("UPDATE runs SET user_id = 'user'")
        store.execute("UPDATE tags SET value = key WHERE key IN ('host', 'mlflow.user')")
        store.execute("VACUUM")


def write_archive(archive_path):
    private = [sys.prefix, str(archive_path.parents[2]), socket.gethostname(), f"/{getpass.getuser()}"]
    files = [file for file in Path().rglob("*") if file.is_file() and file.suffix != ".pyc"]
    with tarfile.open(archive_path, "w:xz") as archive:
        for file in sorted(files, key=lambda file: file.name):
            contents = file.read_bytes()
            if found := [word for word in private if len(word) > 3 and word.encode() in contents]:
                sys.exit(f"{file} holds {found}")
            entry = tarfile.TarInfo(file.as_posix())  # with no owner
            entry.size = len(contents)
            with file.open("rb") as opened:
                archive.addfile(entry, opened)


if __name__ == "__main__":
    archive_path = Path(__file__).resolve().with_name(f"format_{FORMAT}_all_kinds.tar.xz")
    PROJECT_DIRECTORY.mkdir()
    try:
        with contextlib.chdir(PROJECT_DIRECTORY):
            store_runs()
            remove_private_values()
            write_archive(archive_path)
    finally:
        shutil.rmtree(PROJECT_DIRECTORY)
