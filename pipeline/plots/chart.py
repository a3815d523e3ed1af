"""Figures as plain dicts in Plotly's schema, which are built far sooner than its validating objects.

Nothing here depends on the page's theme: backgrounds are clear and text takes the page's colour.
"""

import base64
import html
import math
from typing import Any

import numpy as np
import pandas as pd

Figure = dict[str, Any]
Style = dict[str, Any]  # further keys of a trace
Content = Figure | pd.DataFrame | str | None  # a figure, a table, a note, or nothing to show

# Okabe and Ito's palette for colour-blind readers. Its yellow and black, each lost on one of
# the two backgrounds, give way to a violet and an olive.
COLOURS = ("#E69F00", "#1479BD", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#8064C9", "#999933")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "cross", "star", "hexagon")
INK = "#7D838F"  # data, true values and references
ALARM = "#F0325A"
CONFIG = {
    "displaylogo": False,
    "responsive": True,
    "showSendToCloud": False,
    "modeBarButtonsToRemove": ["select2d", "lasso2d", "zoomIn2d", "zoomOut2d"],
    "toImageButtonOptions": {"format": "svg"},
}
_AXIS = {
    "showgrid": True,
    "gridcolor": "rgba(128,128,128,0.14)",
    "linecolor": "rgba(128,128,128,0.5)",
    "showline": True,
    "zeroline": False,
    "automargin": False,
    "exponentformat": "power",
    "minexponent": 5,
    "tickfont": {"size": 12},
}
_ROW_GAP = 72  # pixels: tick labels, an axis title and the next cell's heading
_LETTER = 7
_NARROW_PAGE = 850
LOG = {"type": "log", "minorloglabels": "complete", "tickformat": "~g"}
NO_TICKS = {"showticklabels": False, "showgrid": False, "rangemode": "tozero"}


def plain(text: str, width: int = 60) -> str:
    """Text that Plotly shows as it is, shortened in the middle: both ends tell parameters apart."""
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-(width // 2 - 1) :]}"
    return html.escape(text, quote=False)


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def symbol(colour: str) -> str:
    """A run's marker, so that colour is never the only thing that tells two runs' points apart."""
    return SYMBOLS[COLOURS.index(colour)] if colour in COLOURS else "circle"


class Chart:
    """A grid of cells, numbered from 0 along the rows. Names and titles are shown as plain text."""

    def __init__(self, cells: int = 1, *, columns: int = 1, height: int = 280, gap: float = 0.16) -> None:
        self.columns = min(columns, cells)
        rows = math.ceil(cells / self.columns)
        self.traces: list[dict[str, Any]] = []
        self._in_legend: set[str] = set()
        self.layout: dict[str, Any] = {
            "height": rows * (height + _ROW_GAP) + 30,
            # Set here, since Plotly draws a figure twice to fit its margins.
            "margin": {"l": 78, "r": 24, "b": 52, "pad": 0, "autoexpand": False},
            "paper_bgcolor": "rgba(0,0,0,0)",
            "plot_bgcolor": "rgba(0,0,0,0)",
            "hovermode": "closest",
            "hoverlabel": {"namelength": -1},
            "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": faded(INK, 0.6), "activecolor": INK},
            "showlegend": True,
            "legend": {
                "orientation": "h",
                "x": 0,
                "yanchor": "bottom",
                "bgcolor": "rgba(0,0,0,0)",
                "tracegroupgap": 0,
                "font": {"size": 13},
            },
            "annotations": [],
            "shapes": [],
        }
        if cells > 1:
            self.layout["grid"] = {
                "rows": rows,
                "columns": self.columns,
                "pattern": "independent",
                "xgap": gap,
                "ygap": _ROW_GAP / (height + _ROW_GAP),
            }

    @classmethod
    def stacked(cls, heights: list[int]) -> Chart:
        """One column of cells, each of its own height in pixels."""
        gap = _ROW_GAP - 16
        top = total = sum(heights) + gap * (len(heights) - 1)
        chart = cls(height=total + 16)
        for cell, height in enumerate(heights):
            domain = [(top - height) / total, top / total]
            chart.layout[f"xaxis{_suffix(cell)}"] = {"anchor": f"y{_suffix(cell)}"}
            chart.layout[f"yaxis{_suffix(cell)}"] = {"anchor": f"x{_suffix(cell)}", "domain": domain}
            top -= height + gap
        return chart

    def axes(
        self,
        x: str,
        y: str,
        cell: int = 0,
        *,
        heading: str | None = None,
        xaxis: dict[str, Any] | None = None,
        yaxis: dict[str, Any] | None = None,
    ) -> None:
        for letter, title, extra in (("x", x, xaxis), ("y", y, yaxis)):
            width = 34 if letter == "y" else 132 // max(self.columns, 2)
            text = {"text": plain(title, width), "standoff": 11 if letter == "y" else 6, "font": {"size": 13}}
            axis = self.layout.setdefault(f"{letter}axis{_suffix(cell)}", {})
            axis |= _AXIS | {"title": text} | (extra or {})
        if labels := (yaxis or {}).get("ticktext"):
            widest = _LETTER * max(len(html.unescape(str(label))) for label in labels) + (34 if y else 10)
            self.layout["margin"]["l"] = max(self.layout["margin"]["l"], widest)
        if heading:
            self.layout["annotations"].append(
                {
                    "text": f"<b>{plain(heading, 120 // self.columns)}</b>",
                    "xref": f"x{_suffix(cell)} domain",
                    "yref": f"y{_suffix(cell)} domain",
                    "x": 0,
                    "y": 1,
                    "xanchor": "left",
                    "yanchor": "bottom",
                    "showarrow": False,
                    "font": {"size": 13},
                }
            )

    def add(self, name: str | None, cell: int = 0, **trace: Any) -> None:
        """Traces of one name share a legend entry; one with no name has neither entry nor tooltip."""
        common = {"type": "scatter", "xaxis": f"x{_suffix(cell)}", "yaxis": f"y{_suffix(cell)}"}
        if name is None:
            self.traces.append(common | {"showlegend": False, "hoverinfo": "skip"} | trace)
            return
        listed = trace.pop("showlegend", True) and name not in self._in_legend
        if listed:
            self._in_legend.add(name)
        self.traces.append(common | {"name": plain(name), "legendgroup": name, "showlegend": listed} | trace)

    def line(
        self,
        x: Any,
        y: Any,
        colour: str,
        name: str | None,
        cell: int = 0,
        *,
        width: float = 2,
        dash: str = "solid",
        **trace: Any,
    ) -> None:
        style = {"color": colour, "width": width, "dash": dash}
        self.add(name, cell, **{"x": x, "y": y, "mode": "lines", "line": style} | trace)

    def area(self, x: Any, y: Any, colour: str, name: str, cell: int = 0) -> None:
        self.line(x, y, colour, name, cell, fill="tozeroy", fillcolor=faded(colour, 0.1))

    def band(
        self,
        x: Any,
        low: Any,
        high: Any,
        colour: str,
        name: str,
        cell: int = 0,
        *,
        opacity: float = 0.2,
        **trace: Any,
    ) -> None:
        across, up = np.concatenate([x, x[::-1]]), np.concatenate([low, high[::-1]])
        fill: Style = {"fill": "toself", "fillcolor": faded(colour, opacity), "hoverinfo": "skip"}
        self.line(across, up, colour, name, cell, width=0, **fill, **trace)

    def points(
        self,
        x: Any,
        y: Any,
        colour: str,
        name: str | None,
        cell: int = 0,
        *,
        size: float = 8,
        opacity: float = 1,
        shape: str | None = None,
        **trace: Any,
    ) -> None:
        if size < 6:
            self.layout["legend"]["itemsizing"] = "constant"
        marker = {"color": colour, "size": size, "opacity": opacity, "symbol": shape or symbol(colour)}
        self.add(name, cell, **{"x": x, "y": y, "mode": "markers", "marker": marker} | trace)

    def rule(self, axis: str, value: float, cell: int = 0, *, name: str | None = None) -> None:
        """A dashed line across the cell, at a value of its "x" or "y" axis."""
        style = {"color": INK, "width": 1.5, "dash": "dash"}
        self._span(axis, value, value, cell, type="line", line=style)
        if name and name not in self._in_legend:
            self.line([None], [None], INK, name, cell, width=1.5, dash="dash")

    def shade(self, axis: str, low: float, high: float, cell: int = 0) -> None:
        style = {"fillcolor": faded(INK, 0.14), "line": {"width": 0}, "layer": "below"}
        self._span(axis, low, high, cell, type="rect", **style)

    def _span(self, axis: str, low: float, high: float, cell: int, **shape: Any) -> None:
        other = "y" if axis == "x" else "x"
        along = {f"{axis}ref": f"{axis}{_suffix(cell)}", f"{axis}0": float(low), f"{axis}1": float(high)}
        across = {f"{other}ref": f"{other}{_suffix(cell)} domain", f"{other}0": 0, f"{other}1": 1}
        self.layout["shapes"].append(along | across | shape)

    def figure(self) -> Figure:
        margin, headings = self.layout["margin"], 20 if self.layout["annotations"] else 0
        legend_width = sum(50 + _LETTER * len(plain(name)) for name in self._in_legend)
        margin["t"] = 18 + 21 * math.ceil(legend_width / _NARROW_PAGE) + headings
        self.layout["legend"]["y"] = 1 + (4 + headings) / (self.layout["height"] - margin["t"] - margin["b"])
        return {"data": self.traces, "layout": self.layout}


def _suffix(cell: int) -> str:
    return str(cell + 1) if cell else ""


def error_bars(colour: str, above: Any, below: Any = None, *, thickness: float = 1.5) -> dict[str, Any]:
    bars = {"type": "data", "array": above, "color": colour, "thickness": thickness, "width": 0}
    return bars if below is None else bars | {"symmetric": False, "arrayminus": below}


def named_rows(names: list[str]) -> dict[str, Any]:
    """A y axis with one name at each of 0, 1, 2..., the first on top."""
    return {
        "tickvals": list(range(len(names))),
        "ticktext": [plain(name, 44) for name in names],
        "range": [len(names) - 0.5, -0.5],
        "tickfont": {"size": 12},
        "showgrid": False,
    }


def portable(value: Any) -> Any:
    """A figure as JSON values, with its arrays in Plotly's compact binary form."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item) for item in value]
    if isinstance(value, np.ndarray):
        data = base64.b64encode(value.astype("<f8").tobytes()).decode()
        return {"dtype": "f8", "bdata": data, "shape": ",".join(map(str, value.shape))}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value
