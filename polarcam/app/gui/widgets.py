"""Small controls, set up the one way that the window uses them."""

from collections.abc import Callable, Mapping
from typing import Any

from PyQt6.QtCore import QObject, Qt
from PyQt6.QtGui import QAction, QPainter, QPaintEvent
from PyQt6.QtWidgets import QComboBox, QDoubleSpinBox, QHBoxLayout, QLabel, QPushButton, QSizePolicy, QWidget


def text_label(text: str = "", *, wrap: bool = False) -> QLabel:
    """Plain text, because it may show a file's name. It never widens its window."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setWordWrap(wrap)
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred if wrap else QSizePolicy.Policy.Fixed)
    policy.setHeightForWidth(wrap)
    label.setSizePolicy(policy)
    return label


class TextLine(QWidget):
    """Text that changes with every frame. A QLabel would lay out the whole window again each time."""

    def __init__(self) -> None:
        super().__init__()
        self._text = ""
        self.setFixedHeight(self.fontMetrics().height())

    def text(self) -> str:
        return self._text

    def setText(self, text: str) -> None:
        self._text = text
        self.update()

    def paintEvent(self, _: QPaintEvent | None) -> None:
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter, self._text)


def number_box(
    limits: tuple[float, float], value: float, step: float, unit: str, tip: str, decimals: int = 0
) -> QDoubleSpinBox:
    box = QDoubleSpinBox()
    box.setDecimals(decimals)
    box.setRange(*limits)
    box.setValue(value)
    box.setSingleStep(step)
    box.setSuffix(unit)
    box.setToolTip(tip)
    box.setKeyboardTracking(False)
    return box


def choice_box(choices: Mapping[Any, str], chosen: Any, tip: str) -> QComboBox:
    box = QComboBox()
    for value, words in choices.items():
        box.addItem(words, value)
    box.setCurrentIndex(max(box.findData(chosen), 0))
    box.setMaxVisibleItems(len(choices))
    box.setToolTip(tip)
    return box


def button(words: str, tip: str, work: Callable[[], object]) -> QPushButton:
    pushed = QPushButton(words)
    pushed.setToolTip(tip)
    pushed.setAutoDefault(False)
    pushed.clicked.connect(lambda: work())
    return pushed


def action(
    parent: QObject, words: str, work: Callable[[], object], keys: str = "", tip: str = "", checked: bool | None = None
) -> QAction:
    made = QAction(words, parent)
    made.setShortcut(keys)
    made.setToolTip(f"{tip} ({keys})" if tip and keys else tip)
    made.setCheckable(checked is not None)
    made.setChecked(bool(checked))
    made.triggered.connect(lambda: work())
    return made


def row(*parts: QWidget | str | None) -> QHBoxLayout:
    """A string is a label, and None is a stretch."""
    layout = QHBoxLayout()
    for part in parts:
        if part is None:
            layout.addStretch()
        else:
            layout.addWidget(QLabel(part) if isinstance(part, str) else part)
    return layout
