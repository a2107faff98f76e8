"""How frames are reconstructed, and what the mouse draws."""

from dataclasses import replace

from PyQt6.QtCore import pyqtSignal
from PyQt6.QtGui import QActionGroup
from PyQt6.QtWidgets import QLabel, QToolBar

from polarcam.app.gui.stage import LINE, Stage
from polarcam.app.gui.widgets import action, choice_box, number_box
from polarcam.pipeline.engine.requests import MAX_INTERPOLATION
from polarcam.pipeline.reconstruction import Options
from polarcam.polarimetry.averaging import MOST_AVERAGED
from polarcam.polarimetry.resampling import LARGEST_SCALE, SMALLEST_SCALE

TOOLS = {
    "move": ("&Move", "Esc", "Drag to pan, or to move a shape. The wheel zooms."),
    "rectangle": ("&Rectangle", "R", "Drag on a picture to measure a rectangle, or click to pin the probe"),
    "ellipse": ("&Ellipse", "E", "Drag on a picture to measure an ellipse"),
    LINE: ("&Line", "L", "Drag on a picture for a profile along a line"),
}


class ModelBar(QToolBar):
    changed = pyqtSignal()

    def __init__(self, options: Options, stage: Stage) -> None:
        super().__init__("Reconstruction")
        self._options = options
        models = {name: name for name in (options.model, "live", "linear", "studio")}
        self.model = choice_box(
            models,
            options.model,
            "live is the network; linear is fixed filters, and much faster; studio is slow, for paused frames",
        )
        self.model.setMaximumWidth(200)
        self.scale = number_box(
            (SMALLEST_SCALE, LARGEST_SCALE),
            options.scale,
            0.25,
            "×",
            "Picture pixels for each sensor pixel, at most",
            2,
        )
        self.interpolate = number_box(
            (1, MAX_INTERPOLATION), options.interpolate, 1, "×", "Frames shown for each captured frame"
        )
        self.average = number_box((1, MOST_AVERAGED), 1, 1, "", "Frames to average, for less noise in a still scene")
        self.compare = action(
            self, "&Compare", self.changed.emit, "C", "Wipe between two models on the same frame", checked=False
        )
        self.addWidget(QLabel(" Model "))
        self.addWidget(self.model)
        for words, box in (("Scale", self.scale), ("Interpolation", self.interpolate), ("Average", self.average)):
            self.addWidget(QLabel(f"  {words} "))
            self.addWidget(box)
            box.valueChanged.connect(self.changed)
        self.model.currentIndexChanged.connect(self.changed)
        self.addAction(self.compare)
        self.addSeparator()

        group, self.tools = QActionGroup(self), {}
        for tool, (words, keys, tip) in TOOLS.items():
            self.tools[tool] = action(self, words, lambda tool=tool: stage.set_tool(tool), keys, tip, tool == "move")  # type: ignore[misc]
            group.addAction(self.tools[tool])
        stage.tool_changed.connect(lambda: self.tools[stage.tool].setChecked(True))
        self.fit = action(self, "&Fit", stage.fit, "F", "Show the whole frame")
        self.addActions([*self.tools.values(), self.fit])
        self.addSeparator()

    @property
    def options(self) -> Options:
        scale, count = self.scale.value(), int(self.interpolate.value())
        return replace(self._options, model=self.model.currentData(), scale=scale, interpolate=count)

    @property
    def compared(self) -> str | None:
        """`linear` shows what a network changed. Beside `linear` itself goes the network."""
        if not self.compare.isChecked():
            return None
        network = "live" if self._options.model == "linear" else self._options.model
        return network if self.options.model == "linear" else "linear"
