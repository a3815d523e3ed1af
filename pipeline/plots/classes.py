"""What classifiers predict, against the observed classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from pipeline.plots.chart import INK, Chart, Content, Figure, error_bars
from pipeline.plots.fit import Fit

SHOWN_CLASSES = 6
_SHARE = {"tickformat": ".0%", "range": [-0.03, 1.03]}
_Z = 1.96


def reliability(fits: Sequence[Fit]) -> Figure | None:
    """How often a class came true, against the probability that it was given."""
    checks = [(fit, *fit.class_check) for fit in fits if fit.class_check]
    if not checks:
        return None
    rows = " or ".join(sorted({rows for _, rows, _ in checks}))
    binary = all(len(check.confusion) == 2 for _, _, check in checks)
    claimed = _labels(checks[0][0], 2)[1] if binary else "the likeliest class"
    chart = Chart(2, columns=2, height=280)
    chart.axes(f"predicted probability of {claimed}", "observed share", 0, xaxis=_SHARE, yaxis=_SHARE)
    chart.axes(
        f"predicted probability of {claimed}", f"{rows} rows", 1, xaxis=_SHARE, yaxis={"rangemode": "tozero"}
    )
    chart.line([0, 1], [0, 1], INK, "a calibrated model", width=1, dash="dash")
    for fit, _, check in checks:
        used = check.bin_rows > 0
        count = check.bin_rows[used]
        expected, share = check.bin_expected[used] / count, check.bin_hits[used] / count
        # Wilson's interval, which stays sensible for a share of 0 or 1.
        centre = (count * share + _Z**2 / 2) / (count + _Z**2)
        reach = _Z * np.sqrt(count * share * (1 - share) + _Z**2 / 4) / (count + _Z**2)
        bars = error_bars(fit.colour, centre + reach - share, share - centre + reach)
        chart.points(expected, share, fit.colour, fit.name, 0, error_y=bars, mode="lines+markers")
        edges = np.linspace(0, 1, len(used) + 1)
        chart.line(edges.repeat(2)[1:-1], check.bin_rows.repeat(2), fit.colour, fit.name, 1)
    return chart.figure()


def confusion(fits: Sequence[Fit]) -> list[Content]:
    """One table for the fits of each set of classes."""
    tables: dict[tuple[str, ...], list[list[object]]] = {}
    for fit in fits:
        if fit.class_check:
            counts = fit.class_check[1].confusion
            labels = _labels(fit, len(counts))
            lines = [[fit.name, label, *row] for label, row in zip(labels, counts.tolist(), strict=True)]
            tables.setdefault(labels, []).extend(lines)
    return [
        pd.DataFrame(lines, columns=["fit", "observed", *(f"predicted {label}" for label in labels)])
        for labels, lines in tables.items()
    ]


def curves(fits: Sequence[Fit]) -> Figure | None:
    """A cell for each class, with the training rows at 1 if they have it and at 0 if not."""
    held = [(f, f.pictures.class_curves, f.pictures.scatter) for f in fits]
    drawn = [(fit, own, rows) for fit, own, rows in held if own and rows]
    if not drawn:
        return None
    first, _, rows = drawn[0]
    codes = [1] if len(rows.classes) == 2 else range(min(len(rows.classes), SHOWN_CLASSES))
    chart = Chart(len(codes), columns=3, height=260, gap=0.2)
    for cell, code in enumerate(codes):
        chart.axes(rows.features[0], f"probability of {rows.classes[code]}", cell, yaxis=_SHARE)
        for fit, own, _ in drawn:
            if fit.data == first.data:
                low, median, high = own.quantiles[..., code]
                chart.band(own.grid, low, high, fit.colour, fit.name, cell, showlegend=False)
                chart.line(own.grid, median, fit.colour, fit.name, cell)
        chart.points(rows.x[:, 0], 1.0 * (rows.y == code), INK, "training rows", cell, size=4, opacity=0.5)
    return chart.figure()


def _labels(fit: Fit, count: int) -> tuple[str, ...]:
    named = fit.pictures.scatter.classes if fit.pictures.scatter else ()
    return named if len(named) == count else tuple(map(str, range(count)))
