"""One pane's picture, with the shapes over it. The mouse pans, zooms, draws and edits."""

from collections.abc import Callable

import cv2
import numpy as np
from PyQt6.QtCore import QEvent, QPointF, QRectF, QSizeF, Qt, pyqtSignal
from PyQt6.QtGui import (
    QColor,
    QImage,
    QMouseEvent,
    QPainter,
    QPaintEvent,
    QPen,
    QResizeEvent,
    QTransform,
    QWheelEvent,
)
from PyQt6.QtWidgets import QWidget
from PyQt6.sip import voidptr

from polarcam.app.gui.readout import cursor_words
from polarcam.app.gui.stage import LINE, Stage, handles
from polarcam.app.gui.status import model_name
from polarcam.app.gui.theme import AMBER, CANVAS, region_color
from polarcam.display.colormaps import Colors
from polarcam.pipeline.viewing.rendering import DisplayFrame
from polarcam.polarimetry.shapes import Ellipse, Line, Shape

REACH = 8  # of the mouse, in pixels of the screen
ZOOM_PER_NOTCH = 1.3
WHITE, SHADE = QColor("white"), QColor(0, 0, 0, 170)
Cursor = Qt.CursorShape


def _rect(box: tuple[float, float, float, float]) -> QRectF:
    return QRectF(QPointF(*box[:2]), QPointF(*box[2:]))


def _image(picture: Colors) -> QImage:
    """It borrows the picture's memory, whose rows may be strided."""
    height, width = picture.shape[:2]
    return QImage(voidptr(picture.ctypes.data), width, height, picture.strides[0], QImage.Format.Format_RGBX8888)  # type: ignore[call-overload]


def _shrunk(picture: Colors, size: QSizeF) -> Colors:
    """No larger than `size`. Qt's own smoothing reads only four pixels, which aliases, and it holds the GIL."""
    width, height = max(round(size.width()), 1), max(round(size.height()), 1)
    if picture.shape[1] <= width:
        return picture
    while picture.shape[1] >= 2 * width and len(picture) >= 2:
        picture = np.asarray(cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), np.uint8)
    return np.asarray(cv2.resize(picture, (width, height), interpolation=cv2.INTER_LINEAR), np.uint8)


class Canvas(QWidget):
    double_clicked = pyqtSignal()
    painted = pyqtSignal()
    """A new frame has reached the screen."""

    def __init__(self, stage: Stage, view: str) -> None:
        super().__init__()
        self.stage, self.view = stage, view
        self.shown: DisplayFrame | None = None
        self._last_painted: DisplayFrame | None = None
        self._drag: Callable[[QPointF], None] | None = None
        self._pressed_at, self._shapes_before = QPointF(), stage.shapes
        self._shapes = QImage()
        self._shapes_looks: object = None
        self.setMouseTracking(True)
        self.setMinimumSize(160, 100)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        stage.changed.connect(self.update)
        stage.zoomed.connect(self.update)
        stage.probed.connect(lambda: self.update() if self.underMouse() else None)
        stage.tool_changed.connect(lambda: self.setCursor(Cursor.CrossCursor))

    @property
    def magnification(self) -> float:
        return min(self.width() / self.stage.focus.width(), self.height() / self.stage.focus.height())

    @property
    def to_screen(self) -> QTransform:
        zoom = self.magnification
        shift = QRectF(self.rect()).center() - zoom * self.stage.focus.center()
        return QTransform(zoom, 0, 0, zoom, shift.x(), shift.y())

    def to_frame(self, point: QPointF) -> QPointF:
        return self.to_screen.inverted()[0].map(point)

    @property
    def visible(self) -> QRectF:
        return self.to_screen.inverted()[0].mapRect(QRectF(self.rect())).intersected(self.stage.frame)

    @property
    def _wipe_x(self) -> float | None:
        if not self.shown or len(self.shown.layers) < 2:
            return None
        on_screen = self.to_screen.mapRect(self.visible)
        return on_screen.left() + self.stage.wipe * on_screen.width()

    def present(self, shown: DisplayFrame | None) -> None:
        self.shown = shown
        self.update()

    def _tag(self, painter: QPainter, words: str, corner: QPointF, color: QColor, *, leftward: bool = False) -> None:
        metrics = self.fontMetrics()
        box = QRectF(corner.x(), corner.y(), metrics.horizontalAdvance(words) + 8, metrics.height() + 2)
        box.translate(-box.width() * leftward, 0)
        painter.fillRect(box, SHADE)
        painter.setPen(color)
        painter.drawText(box, Qt.AlignmentFlag.AlignCenter, words)

    def _paint_pictures(self, painter: QPainter, shown: DisplayFrame) -> None:
        wipe_x = self._wipe_x
        for layer in shown.layers:
            place = self.to_screen.mapRect(_rect(layer.box))
            # Enlarged pixels stay square, so that they can be counted.
            picture = _shrunk(layer.pictures[self.view], place.size() * self.devicePixelRatioF())
            painter.drawImage(place, _image(picture))
            painter.setClipRect(QRectF(0, 0, wipe_x or 0, self.height()))
        painter.setClipping(False)
        names = [model_name(layer.model) for layer in shown.layers]
        if wipe_x is None:
            words = names[0] + ", interpolated" * (shown.interpolated and shown.held)
            self._tag(
                painter, words, QPointF(3, 3), WHITE if words == names[0] and not shown.fallback_reason else AMBER
            )
            return
        painter.setPen(QPen(WHITE, 2))
        painter.setBrush(SHADE)
        painter.drawLine(QPointF(wipe_x, 0), QPointF(wipe_x, self.height()))
        painter.drawEllipse(QPointF(wipe_x, self.height() / 2), 7, 7)
        self._tag(painter, names[1], QPointF(wipe_x - 4, 3), WHITE, leftward=True)
        self._tag(painter, names[0], QPointF(wipe_x + 4, 3), WHITE)

    def _paint_shape(self, painter: QPainter, shape: Shape, color: QColor, width: float) -> None:
        first, *_, last = map(self.to_screen.map, handles(shape))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        for pen in (QPen(SHADE, width + 2), QPen(color, width)):
            painter.setPen(pen)
            if isinstance(shape, Line):
                painter.drawLine(first, last)
            elif isinstance(shape, Ellipse):
                painter.drawEllipse(QRectF(first, last))
            else:
                painter.drawRect(QRectF(first, last))

    def _paint_shapes(self, painter: QPainter) -> None:
        stage = self.stage
        painter.setFont(self.font())
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        for name, shape in stage.shapes.items():
            color, points = WHITE if name == LINE else region_color(name), list(map(self.to_screen.map, handles(shape)))
            self._paint_shape(painter, shape, color, 1.6)
            above = QPointF(0, self.fontMetrics().height() + 5)
            self._tag(painter, "0" if name == LINE else name, points[0] - above, color.lighter(130))
            painter.setPen(SHADE)
            painter.setBrush(color)
            for point in points if name == stage.selected else ():
                painter.drawRect(QRectF(point.x() - 3, point.y() - 3, 6, 6))

    def _shapes_picture(self) -> QImage:
        """Kept from frame to frame, since smooth outlines take longer to draw than the pictures under them."""
        ratio = self.devicePixelRatioF()
        looks = dict(self.stage.shapes), self.stage.selected, self.to_screen, self.size(), ratio
        if looks != self._shapes_looks:
            self._shapes_looks, self._shapes = (
                looks,
                QImage(self.size() * ratio, QImage.Format.Format_ARGB32_Premultiplied),
            )
            self._shapes.setDevicePixelRatio(ratio)
            self._shapes.fill(0)
            with QPainter(self._shapes) as painter:
                self._paint_shapes(painter)
        return self._shapes

    def _paint_reading(self, painter: QPainter) -> None:
        """Beside the cursor, and only once it is of the place where the cursor is."""
        reading, cursor = self.stage.probe_reading, self.stage.cursor
        if reading and cursor is not None and reading.region == self.stage.probe and self.underMouse():
            at, words, metrics = self.to_screen.map(cursor), cursor_words(reading), self.fontMetrics()
            x = min(at.x() + 2 * REACH, self.width() - metrics.horizontalAdvance(words) - REACH)
            below = at.y() + 2 * REACH + metrics.height() < self.height()
            self._tag(
                painter, words, QPointF(x, at.y() + (2 * REACH if below else -2 * REACH - metrics.height())), WHITE
            )

    def paintEvent(self, _: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), CANVAS)
            if self.shown and self.view in self.shown.pictures:
                self._paint_pictures(painter, self.shown)
                if probe := self.stage.probe:
                    self._paint_shape(painter, probe, WHITE, 1)
                if self.stage.shapes:
                    painter.drawImage(0, 0, self._shapes_picture())
                self._paint_reading(painter)
                if self.shown is not self._last_painted:
                    self._last_painted = self.shown
                    self.painted.emit()

    def _grip(self, at: QPointF) -> tuple[Cursor, Callable[[], Callable[[QPointF], None]]]:
        """What a press here would take hold of: its cursor, and a call that starts the drag."""
        stage, point, reach = self.stage, self.to_frame(at), REACH / self.magnification

        def stretching(name: str, kind: str, anchor: QPointF) -> Callable[[QPointF], None]:
            stage.editing = stage.stretching = True
            stage.selected = name
            return lambda to: stage.stretch(name, kind, anchor, self.to_frame(to))

        def shifting() -> Callable[[QPointF], None]:
            start, stage.editing = stage.shapes[name], True
            stage.select(name)
            return lambda to: stage.shift(name, start, self.to_frame(to) - point)

        def panning() -> Callable[[QPointF], None]:
            focus, zoom = stage.focus, self.magnification
            return lambda to: stage.look_at(focus.translated((at - to) / zoom))

        def wipe(to: QPointF) -> None:
            stage.set_wipe((self.to_frame(to).x() - self.visible.left()) / self.visible.width())

        if stage.tool != "move":
            name = LINE if stage.tool == LINE else stage.free_name()
            return Cursor.CrossCursor, lambda: stretching(name, stage.tool, point)
        if (anchor := stage.anchor_at(point, reach)) is not None:
            kind = type(stage.shapes[stage.selected]).__name__.lower()
            return Cursor.SizeFDiagCursor, lambda: stretching(stage.selected, kind, anchor)
        if (wipe_x := self._wipe_x) is not None and abs(at.x() - wipe_x) <= REACH:
            return Cursor.SplitHCursor, lambda: wipe
        if name := stage.shape_at(point, reach):
            return Cursor.SizeAllCursor, shifting
        return Cursor.CrossCursor, panning

    def mousePressEvent(self, event: QMouseEvent | None) -> None:
        assert event
        if event.button() == Qt.MouseButton.LeftButton and self.shown:
            self._pressed_at, self._shapes_before = event.position(), self.stage.shapes
            self._drag = self._grip(event.position())[1]()

    def mouseMoveEvent(self, event: QMouseEvent | None) -> None:
        assert event
        if self._drag:
            self._drag(event.position())
        else:
            self.setCursor(self._grip(event.position())[0])
        self.stage.set_cursor(None if self._drag else self.to_frame(event.position()))

    def mouseReleaseEvent(self, event: QMouseEvent | None) -> None:
        assert event
        stage, drag, self._drag = self.stage, self._drag, None
        if not drag:
            return
        stage.editing = stage.stretching = False
        if stage.tool == "move":
            stage.changed.emit()
            return
        if (event.position() - self._pressed_at).manhattanLength() > REACH / 2:
            drag(event.position())
        else:  # a click, which pins the probe
            stage.shapes = self._shapes_before
            stage.set_cursor(self.to_frame(event.position()))
            if stage.tool == LINE or not (probe := stage.probe):
                stage.changed.emit()
                return
            stage.stretch(stage.free_name(), stage.tool, handles(probe)[0], handles(probe)[-1])
        stage.set_tool("move")
        stage.drawn.emit(stage.selected)

    def mouseDoubleClickEvent(self, _: QMouseEvent | None) -> None:
        self.double_clicked.emit()

    def wheelEvent(self, event: QWheelEvent | None) -> None:
        assert event
        self.stage.zoom(ZOOM_PER_NOTCH ** (event.angleDelta().y() / 120), self.to_frame(event.position()))

    def leaveEvent(self, _: QEvent | None) -> None:
        self.stage.set_cursor(None)

    def resizeEvent(self, _: QResizeEvent | None) -> None:
        self.stage.zoomed.emit()
