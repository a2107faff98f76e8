"""The main window. It lays out the parts, and polls the viewer, so that no other thread ever waits for painting."""

import logging
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

from PyQt6.QtCore import QByteArray, QEvent, Qt, QTimer
from PyQt6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QWindowStateChangeEvent
from PyQt6.QtWidgets import (
    QAbstractSpinBox,
    QFrame,
    QMainWindow,
    QScrollArea,
    QSplitter,
    QTabWidget,
    QToolButton,
    QVBoxLayout,
    QWidget,
)
from typing_extensions import override

from polarcam.app.gui import dialogs
from polarcam.app.gui.display_panel import DisplayPanel
from polarcam.app.gui.inspect_panel import InspectPanel, VerdictBanner
from polarcam.app.gui.measure_panel import MeasurePanel
from polarcam.app.gui.menus import MenuBar
from polarcam.app.gui.messages import MessageSlot, WarningCollector
from polarcam.app.gui.panes import PANE_COUNTS, PaneGrid
from polarcam.app.gui.preferences import Preferences
from polarcam.app.gui.session import Session
from polarcam.app.gui.status import NO_PICTURE_YET, describe_frame, list_active_values
from polarcam.app.gui.theme import apply_theme, get_theme, highlight_button
from polarcam.app.gui.toolbar import ActiveValuesStrip, MainToolBar
from polarcam.app.gui.widgets import FastLabel, make_row
from polarcam.display.views import DEFAULT_VIEWS, VIEWS
from polarcam.pipeline.grabber import RateMeter
from polarcam.pipeline.reconstruction import Options
from polarcam.pipeline.viewing.planning import SMALL_FRAME_PIXELS, ViewRequest

FRAME_POLL_MS, MAX_FRAME_POLL_MS, NUMBERS_MS, STATUS_MS = 3, 50, 100, 250
DEFAULT_WINDOW_SIZE, TITLE_BAR_HEIGHT = (1400, 920), 32
SIDE_WIDTH, MIN_SIDE_WIDTH = 400, 340
FULL_SCREEN = Qt.WindowState.WindowFullScreen
STALLED = "The picture is delayed. A view or a setting can take up to a minute to compile on first use."
PLOT_FULL = "The plot over time is full, and has stopped. Export it, and clear it."


class MainWindow(QMainWindow):
    """Give its `session` a source before showing it.

    Args:
        default_options: Returns the settings to start with, from the pixels of a frame and whether it is triggered.
        preferences: What is remembered between runs.

    Attributes:
        frames_displayed: The number of frames that have come on screen.
    """

    def __init__(self, default_options: Callable[[int, bool], Options], preferences: Preferences) -> None:
        super().__init__()
        self._default_options, self.frames_displayed = default_options, 0
        self.session = session = Session(self, default_options(0, False), preferences)
        self._rate_in, self._rate_out, self._warnings = RateMeter(), RateMeter(), WarningCollector()
        self._kind_of_frames: tuple[bool, bool] | None = None

        views, count = preferences.get("views", list(DEFAULT_VIEWS)), preferences.get("panes", 4)
        views = views if [str(view) in VIEWS for view in views] == [True] * 4 else list(DEFAULT_VIEWS)
        self.panes = PaneGrid(session.pane_model, views, count if count in PANE_COUNTS else 4)
        self.toolbar = MainToolBar(session.viewer.options, session.pane_model)
        self.active_values, self.measure_panel = ActiveValuesStrip(self.toolbar), MeasurePanel(session)
        self.menus = MenuBar(session, self.toolbar, self.panes, self.measure_panel)
        self.inspect_panel, self.display_panel = InspectPanel(session, self.menus.inspection), DisplayPanel(session)
        self.verdict, self.tabs = VerdictBanner(session), QTabWidget()
        self.frame_label, self.rates_label = FastLabel(), FastLabel(Qt.AlignmentFlag.AlignRight)
        self._lay_out()
        self._style_controls(self)
        apply_theme(get_theme(preferences), self)
        self.panes.set_display(session.display)
        self._connect()
        logging.getLogger("polarcam").addHandler(self._warnings)
        self._timers = []
        polls = {FRAME_POLL_MS: self._present, NUMBERS_MS: session.measurements.refresh, STATUS_MS: self.refresh}
        for period_ms, poll in polls.items():
            self._timers.append(timer := QTimer(self))
            timer.setTimerType(Qt.TimerType.PreciseTimer)
            timer.timeout.connect(poll)
            timer.start(period_ms)
        self.restoreGeometry(QByteArray.fromHex(preferences.get("geometry", "").encode()))

    def _lay_out(self) -> None:
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.NoContextMenu)
        self.setAcceptDrops(True)
        self.setMenuBar(self.menus)
        self.addToolBar(self.toolbar)
        scroller, self._side, splitter, central = QScrollArea(), QWidget(), QSplitter(), QWidget()
        scroller.setWidget(self.inspect_panel)
        scroller.setWidgetResizable(True)
        scroller.setFrameShape(QFrame.Shape.NoFrame)
        for tab, title in ((self.measure_panel, "Measure"), (scroller, "Inspect"), (self.display_panel, "Display")):
            self.tabs.addTab(tab, title)
        side = QVBoxLayout(self._side)
        side.setContentsMargins(0, 0, 0, 0)
        side.addWidget(self.verdict)
        side.addWidget(self.tabs)
        self._side.setMinimumWidth(MIN_SIDE_WIDTH)  # a fixed least width, so that the plots cannot push the panes
        splitter.setChildrenCollapsible(False)
        splitter.addWidget(self.panes)
        splitter.addWidget(self._side)
        splitter.setStretchFactor(0, 1)
        splitter.setSizes([DEFAULT_WINDOW_SIZE[0] - SIDE_WIDTH, SIDE_WIDTH])
        slot = MessageSlot(self.session.messages, central)
        self.session.tasks.setFixedSize(SIDE_WIDTH + 100, slot.height())
        self._column = QVBoxLayout(central)
        self._column.setContentsMargins(4, 0, 4, 2)
        self._column.setSpacing(2)
        self._column.addWidget(self.active_values)
        self._column.addWidget(splitter, 1)
        self._column.addLayout(make_row(slot, self.session.tasks))
        self._column.addLayout(make_row(self.frame_label, self.rates_label))
        self.setCentralWidget(central)
        if screen := self.screen():
            room = screen.availableGeometry()
            self.resize(
                min(DEFAULT_WINDOW_SIZE[0], room.width()), min(DEFAULT_WINDOW_SIZE[1], room.height() - TITLE_BAR_HEIGHT)
            )

    def _connect(self) -> None:
        session, menus = self.session, self.menus
        changes = self.panes.changed, self.toolbar.changed, session.display_changed, session.pane_model.zoomed
        for signal in (*changes, menus.keep_rate.toggled):
            signal.connect(self._update_request)
        self.panes.polarizer_turned.connect(lambda angle: session.change_display(polarizer_deg=float(angle)))
        self.toolbar.average.valueChanged.connect(lambda count: session.set_average(int(count)))
        session.format_changed.connect(self._on_format_changed)
        session.source_opened.connect(self._on_source_opened)
        menus.side_panel.toggled.connect(self._side.setVisible)
        menus.full_screen.triggered.connect(lambda: self.setWindowState(self.windowState() ^ FULL_SCREEN))
        menus.quit_requested.connect(self.quit)
        self.measure_panel.show_plots.triggered.connect(self._reveal_plots)

    def _style_controls(self, parent: QWidget) -> None:
        """Colours checked buttons. A number box keeps shortcut keys to itself, so Enter takes the focus from it."""
        for button in parent.findChildren(QToolButton):
            if action := button.defaultAction():
                action.toggled.connect(partial(highlight_button, button))
                highlight_button(button, action.isChecked())
        for box in parent.findChildren(QAbstractSpinBox):
            box.editingFinished.connect(box.clearFocus)
        self.setFocus()

    def _reveal_plots(self, shown: bool) -> None:
        if shown:
            self.menus.side_panel.setChecked(True)
            self.tabs.setCurrentWidget(self.measure_panel)
            if not self.session.pane_model.shapes:
                self.measure_panel.plots.setCurrentWidget(self.measure_panel.histogram_plot)

    # Following the source.

    def _on_format_changed(self) -> None:
        toolbar, pixels, triggered = self.toolbar, math.prod(self.session.pane_model.frame_size), self.session.triggered
        self.panes.present(None)
        self.panes.arrange()
        self.frame_label.setText(NO_PICTURE_YET)
        self.active_values.set_values(())
        if self._kind_of_frames != (kind := (pixels <= SMALL_FRAME_PIXELS, triggered)):
            self._kind_of_frames, defaults = kind, self._default_options(pixels, triggered)
            toolbar.scale.setValue(defaults.scale)
            toolbar.interpolate.setValue(defaults.interpolate)
        self._update_request()

    def _on_source_opened(self) -> None:
        session, source = self.session, self.session.source
        self._column.insertWidget(self._column.count() - 1, source)
        source.setVisible(not source.single_frame)
        self._style_controls(source)
        self.toolbar.average.setValue(1)
        self.toolbar.adapt_to_source(session.sensor, single_frame=source.single_frame, measured=session.measured)
        self.setWindowTitle(f"polarcam: {source.source_name}")
        self.refresh()

    def _update_request(self) -> None:
        session, viewer, canvas = self.session, self.session.viewer, self.panes.visible_panes[0].canvas
        display, ratio, screen = session.active_display, canvas.devicePixelRatioF(), self.screen()
        if (display, self.panes.views) != (viewer.request.display, viewer.request.views):
            self.panes.set_display(display)
        left, top, right, bottom = canvas.visible_rect.getCoords()
        viewer.configure(
            ViewRequest(
                self.toolbar.options,
                self.panes.views,
                display,
                box=(left, top, right, bottom),
                magnification=canvas.magnification * ratio,
                pane=(round(canvas.width() * ratio), round(canvas.height() * ratio)),
                compared=self.toolbar.compared,
                keep_rate=self.menus.keep_rate.isChecked(),
                refresh_hz=(screen.refreshRate() if screen else 0) or ViewRequest.refresh_hz,
            )
        )

    def _present(self) -> None:
        viewer = self.session.viewer
        if frame := viewer.poll():
            self.frames_displayed += 1
            self.panes.present(frame)
            self.session.on_displayed(frame)
            self.frame_label.setText(describe_frame(frame))
            self.active_values.set_values(list_active_values(frame))
        wait_s = viewer.seconds_to_next_frame()
        self._timers[0].start(FRAME_POLL_MS if wait_s is None else min(math.ceil(1000 * wait_s), MAX_FRAME_POLL_MS))

    def refresh(self) -> None:
        """Brings the controls, the plots, the messages and the status line up to date."""
        session = self.session
        viewer, source, measurements = session.viewer, session.source, session.measurements
        session.drop_unsuitable_reference()
        self._update_request()  # the window may have moved to a screen with another refresh rate or pixel size
        source.refresh()
        self.measure_panel.refresh_plots()
        if warnings := self._warnings.read():
            session.messages.warning(warnings)
        failure = viewer.failure or measurements.worker.failure
        conditions = (
            failure,
            STALLED * viewer.stalled,
            PLOT_FULL * measurements.series.full,
            source.describe_condition(),
        )
        session.messages.set_status("  ".join(filter(None, conditions)))
        rate_in, rate_out = (
            self._rate_in.per_second(source.frame_count),
            self._rate_out.per_second(self.frames_displayed),
        )
        parts = (
            f"in {rate_in:.1f} fps, out {rate_out:.1f} fps" * source.running,
            source.describe_losses(),
            f"skipped: inference {viewer.skipped}, display {viewer.dropped}" * source.running,
        )
        self.rates_label.setText(text := "" if source.single_frame else "  |  ".join(filter(None, parts)))
        # In steps, so that the window is not laid out again for each new number.
        self.rates_label.setFixedWidth(40 * math.ceil(self.fontMetrics().horizontalAdvance(text) / 40 + 0.25))

    # Qt's events.

    def changeEvent(self, event: QEvent | None) -> None:
        """In full screen the pictures get all the room. The menus stay, and so do their shortcuts."""
        if isinstance(event, QWindowStateChangeEvent) and (event.oldState() ^ self.windowState()) & FULL_SCREEN:
            full = self.isFullScreen()
            self.menus.full_screen.setChecked(full)
            self.menus.side_panel.setChecked(not full)
            self.toolbar.setVisible(not full)
            self.active_values.setVisible(not full)
        super().changeEvent(event)

    @override
    def dragEnterEvent(self, event: QDragEnterEvent | None) -> None:
        if event and (data := event.mimeData()) and any(url.isLocalFile() for url in data.urls()):
            event.acceptProposedAction()

    @override
    def dropEvent(self, event: QDropEvent | None) -> None:
        if event and (data := event.mimeData()):
            paths = [Path(url.toLocalFile()) for url in data.urls() if url.isLocalFile()]
            self.session.messages.attempt(partial(self.menus.open_dropped, paths))

    def _confirm_quit(self) -> bool:
        session, tasks = self.session, self.session.tasks
        if tasks.busy and not dialogs.confirm(self, f"A task is still running ({tasks.title}). Cancel it and quit?"):
            return False
        return session.confirm_discarding(session.pane_model.regions, source=True, limits=True)

    def quit(self) -> None:
        """Closes the window, after a question if work would be lost."""
        if self._confirm_quit():
            self.close()

    def _store_preferences(self) -> None:
        for key, value in {
            "geometry": self.saveGeometry().toHex().data().decode(),
            "views": [pane.choice.currentData() for pane in self.panes.panes],
            "panes": self.panes.count,
            "probe_side": self.session.pane_model.probe_side,
            "keep_rate": self.menus.keep_rate.isChecked(),
        }.items():
            self.session.preferences.set(key, value)

    @override
    def closeEvent(self, event: QCloseEvent | None) -> None:
        if event and event.spontaneous() and not self._confirm_quit():
            event.ignore()
            return
        if self._timers:
            while self._timers:
                self._timers.pop().stop()
            self._store_preferences()
            self.session.close()
            logging.getLogger("polarcam").removeHandler(self._warnings)
        super().closeEvent(event)
