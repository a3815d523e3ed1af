from pathlib import Path

import pytest

import pipeline
from pipeline import stages
from pipeline.cli import main
from pipeline.inference import checkpoints

RUN = ["+experiment=linreg", "methods=[nuts]", "nuts.draws=100", "data.test_rows=20"]


def test_the_same_command_resumes_and_then_removes_its_checkpoints(project, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    main([*RUN, "out=unbroken"])
    monkeypatch.setattr(checkpoints, "FIRST_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(stages, "evaluate", interrupt)
        main(RUN)
    saved = list(Path("results/linreg").rglob("*.checkpoint"))
    main([*RUN, "seed=1"])  # another fit removes its own checkpoints only
    assert saved and list(Path("results/linreg").rglob("*.checkpoint")) == saved
    main(RUN)
    assert "Resumed from a checkpoint" in capsys.readouterr().out
    assert not list(Path("results").rglob("*.checkpoint"))
    resumed, unbroken = (pipeline.load(f"{out}/nuts").draws["bias"] for out in ("results/linreg", "unbroken"))
    assert (resumed == unbroken).all()
