"""The light and the dark theme. Pictures lie on near black in both, so that their colours look the same."""

from PyQt6.QtGui import QColor, QPalette
from PyQt6.QtWidgets import QAbstractButton, QApplication

Role = QPalette.ColorRole

CANVAS, ACCENT, AMBER = QColor("#161616"), QColor("#2f78c4"), QColor("#ffbe3c")
# Window, fields, text and disabled text.
THEMES = {"light": ("#efefef", "#ffffff", "#111111", "#9a9a9a"), "dark": ("#2d2f33", "#1d1e21", "#e8e8e8", "#7c7f85")}
REGION_COLORS = ("#1ea7fd", "#f2781d", "#2dbd4e", "#e0489f", "#9b7bff", "#c9a400", "#14b8b0", "#f04848")


def system_theme() -> str:
    return "dark" if QApplication.palette().window().color().lightness() < 128 else "light"


def apply_theme(name: str) -> None:
    window, field, text, disabled = map(QColor, THEMES[name])
    palette = QPalette(window.lighter(125) if name == "dark" else window, window)
    colors = {Role.Base: field, Role.AlternateBase: window, Role.ToolTipBase: field, Role.PlaceholderText: disabled}
    for role, color in (colors | {Role.Highlight: ACCENT, Role.HighlightedText: QColor("white")}).items():
        palette.setColor(role, color)
    for role in (Role.WindowText, Role.Text, Role.ButtonText, Role.ToolTipText):
        palette.setColor(role, text)
        palette.setColor(QPalette.ColorGroup.Disabled, role, disabled)
    QApplication.setPalette(palette)


def light_up(button: QAbstractButton, checked: bool) -> None:
    """Fusion only shades a checked button, which cannot be seen in the dark."""
    palette = QPalette()
    if checked:
        palette.setColor(Role.Button, ACCENT)
        palette.setColor(Role.ButtonText, QColor("white"))
    button.setPalette(palette)


def region_color(name: str) -> QColor:
    return QColor(REGION_COLORS[(int(name[1:]) - 1) % len(REGION_COLORS)])
