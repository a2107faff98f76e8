"""What the window remembers from one run to the next."""

import json
import os
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_config_path
from PyQt6.QtCore import QSettings

Value = TypeVar("Value")

MOST_RECENT = 10


class Preferences:
    def __init__(self, path: Path | None = None) -> None:
        self._settings = QSettings(str(path or user_config_path("polarcam") / "window.ini"), QSettings.Format.IniFormat)

    def get(self, key: str, default: Value) -> Value:
        """The default, unless a value of its type was stored."""
        try:
            value = json.loads(self._settings.value(key, "null"))
        except (ValueError, TypeError):
            return default
        return value if isinstance(value, type(default)) else default

    def set(self, key: str, value: Any) -> None:
        self._settings.setValue(key, json.dumps(value))
        self._settings.sync()

    def folder(self, key: str) -> Path:
        path = Path(self.get(key, "."))
        return path.absolute() if os.path.isdir(path) else Path.cwd()  # `Path.is_dir` raises if access is denied

    @property
    def recent(self) -> list[str]:
        return [path for path in self.get("recent", list[str]()) if isinstance(path, str)]

    def add_recent(self, path: Path) -> None:
        self.set("recent", list(dict.fromkeys([str(path.absolute()), *self.recent]))[:MOST_RECENT])
