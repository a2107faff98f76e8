"""What the window needs from the controls of whatever feeds it."""

from PyQt6.QtWidgets import QToolBar

from polarcam.pipeline.viewing import Shown


class SourceBar(QToolBar):
    source_name = ""
    trouble_at_exit = ""

    def frames_in(self) -> int:
        raise NotImplementedError

    def losses(self) -> str:
        raise NotImplementedError

    def notice(self) -> str:
        """What the user must know about the source now, or nothing."""
        raise NotImplementedError

    def refresh(self) -> None:
        """Called a few times a second."""

    def on_shown(self, shown: Shown) -> None:
        pass

    def shut_down(self) -> None:
        raise NotImplementedError
