import os
import sys
import threading
from pathlib import Path

import pytest
from fakes.pyspin import FakeCamera, FakeSdk
from support import IN_NAMESPACE

os.environ["QT_QPA_PLATFORM"] = "offscreen"
# Mitsuba aborts if it loads its own LLVM into a process in which other tests have loaded another.
os.environ.pop("DRJIT_LIBLLVM_PATH", None)
if not IN_NAMESPACE:
    collect_ignore = ["capture/gige"]
    hidden = str(Path(__file__).parent / "no_drivers")
    sys.path.insert(0, hidden)
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [hidden, os.environ.get("PYTHONPATH")]))


@pytest.fixture(autouse=True)
def no_thread_outlives_its_test():
    yield
    assert [thread.name for thread in threading.enumerate() if thread.name.startswith("polarcam")] == []


@pytest.fixture(autouse=True)
def settings_are_the_tests_own(tmp_path_factory, monkeypatch):
    """For windows in other processes. Those in this one are given their settings file."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "settings"))


@pytest.fixture
def sdk(monkeypatch):
    """PySpin with one colour camera, in a state that spoils measurements. Any misuse fails the test."""
    fake = FakeSdk([FakeCamera()])
    monkeypatch.setitem(sys.modules, "PySpin", fake)
    yield fake
    assert fake.violations == []
    assert fake.instances == 0


@pytest.fixture
def cli(capsys):
    from polarcam.app.cli import main

    def run(*words):
        status = main([str(word) for word in words])
        run.out, run.err = capsys.readouterr()
        return status

    return run


@pytest.fixture
def cache_folder(monkeypatch, tmp_path_factory):
    """An empty cache for the back ends' verdicts and engines."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setattr("polarcam.engines.cache.user_cache_path", lambda _: folder)
    return folder


@pytest.fixture
def gpu(monkeypatch, cache_folder):
    """TensorRT and pycuda on a fake GPU. Any misuse or leak fails the test."""
    from fakes.gpu import FakeGpu

    fake = FakeGpu()
    monkeypatch.setitem(sys.modules, "tensorrt", fake.tensorrt)
    monkeypatch.setitem(sys.modules, "pycuda.driver", fake.driver)
    monkeypatch.setattr("polarcam.engines.tensorrt.build_in_subprocess", fake.build)
    monkeypatch.setattr("polarcam.engines.cuda.load_cuda_driver", lambda: fake.library)
    yield fake
    assert (fake.depth, fake.memory, fake.library.graphs, fake.library.executables) == (0, {}, {}, {})


@pytest.fixture
def gui(qtbot, tmp_path, monkeypatch):
    from gui_support import WindowDriver

    return WindowDriver(qtbot, tmp_path, monkeypatch)


@pytest.fixture
def process(cli, tmp_path, monkeypatch):
    """Runs `polarcam process run.mcap --model linear -o ...` in a temporary folder, on four frames."""
    from export_support import FRAMES
    from support import write_recording

    monkeypatch.chdir(tmp_path)
    write_recording(tmp_path / "run.mcap", FRAMES)
    return lambda *words: cli("process", "run.mcap", "--model", "linear", "-o", *words)
