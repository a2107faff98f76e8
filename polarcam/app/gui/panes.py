"""The four pictures, which zoom and pan together, in sensor pixels."""

import pyqtgraph as pg
from PyQt6.QtCore import QRectF, Qt
from PyQt6.QtWidgets import QGridLayout, QLabel, QVBoxLayout, QWidget

from polarcam.app.gui.legends import KEYS, Legend
from polarcam.pipeline.viewing import Shown


class Panes(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.images: dict[str, pg.ImageItem] = {}
        self.views: dict[str, pg.ViewBox] = {}
        self._sensor = QRectF()
        grid = QGridLayout(self)
        grid.setContentsMargins(4, 0, 4, 0)
        for index, (name, key) in enumerate(KEYS.items()):
            # Row-major bytes with no levels go to the screen without a conversion.
            self.images[name] = pg.ImageItem(axisOrder="row-major")
            self.views[name] = view = pg.ViewBox(lockAspect=True, invertY=True, enableMenu=False, defaultPadding=0)
            view.addItem(self.images[name])
            view.sigRangeChangedManually.connect(lambda _, leader=view: self._follow(leader))
            canvas = pg.GraphicsView(background="#161616")
            canvas.setCentralItem(view)
            title = QLabel(key.title)
            title.setAlignment(Qt.AlignmentFlag.AlignCenter)
            column = QVBoxLayout()
            column.setSpacing(2)
            for widget, stretch in ((title, 0), (canvas, 1), (Legend(key), 0)):
                column.addWidget(widget, stretch)
            grid.addLayout(column, *divmod(index, 2))
            grid.setColumnStretch(index % 2, 1)

    def _follow(self, leader: pg.ViewBox) -> None:
        for view in self.views.values():
            if view is not leader:
                view.setRange(leader.viewRect(), padding=0)

    def fit(self) -> None:
        for view in self.views.values():
            view.enableAutoRange()

    def present(self, shown: Shown) -> None:
        sensor = QRectF(0, 0, shown.sensor_shape[1], shown.sensor_shape[0])
        for name, image in self.images.items():
            resized = image.image is None or image.image.shape != shown.pictures[name].shape
            image.setImage(shown.pictures[name], autoLevels=False)
            if resized or sensor != self._sensor:
                image.setRect(sensor)
        if sensor != self._sensor:
            self._sensor = sensor
            self.fit()
