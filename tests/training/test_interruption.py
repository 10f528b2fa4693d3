"""Signals, full disks and file systems without flock."""

import errno
import gc
import resource
import signal
import socket
import sys
import time

import flax.linen as nn
import optax
import pytest

import jbias
from jbias._training.engine import Engine
from jbias._training.storage import checkpoints, locking, recorder
from tests.training.toys import assert_same_history, table, train_linear


@pytest.fixture
def call_in_epoch(monkeypatch):
    """Call a function once, at the start of an epoch. Only the first epoch gets a periodic checkpoint."""
    monkeypatch.setattr(recorder, "_WORK_PER_SAVE", 10**9)
    run_epoch, actions = Engine.epoch, {}

    def run_action_and_epoch(engine, state, data, plan, seed, epoch, tick):
        actions.pop(epoch, lambda: None)()
        return run_epoch(engine, state, data, plan, seed, epoch, tick)

    monkeypatch.setattr(Engine, "epoch", run_action_and_epoch)
    return actions.__setitem__


@pytest.fixture(autouse=True)
def signal_handlers():
    """A shell's background job ignores SIGINT. SIGUSR2's handler exits, as submitit's does."""
    handlers = {
        signal.SIGINT: signal.default_int_handler,
        signal.SIGTERM: signal.SIG_DFL,
        signal.SIGUSR2: lambda number, frame: sys.exit(-1),
    }
    originals = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    yield
    assert {number: signal.signal(number, handler) for number, handler in originals.items()} == handlers


@pytest.mark.parametrize(
    ("number", "error_type", "arguments"),
    [(signal.SIGINT, KeyboardInterrupt, ()), (signal.SIGTERM, SystemExit, (143,)), (signal.SIGUSR2, SystemExit, (-1,))],
)
def test_a_signal_saves_the_last_whole_epoch(call_in_epoch, tmp_path, capsys, number, error_type, arguments):
    call_in_epoch(121, lambda: signal.raise_signal(number))
    with pytest.raises(error_type) as caught:
        train_linear(epochs=125, out=tmp_path)
    assert caught.value.args == arguments and "Epoch 120 is saved" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["120"]
    assert_same_history(train_linear(epochs=125, out=tmp_path).history, train_linear(epochs=125).history)


def test_a_signal_waits_for_a_checkpoint_that_is_being_written(monkeypatch, tmp_path):
    save = checkpoints.save_checkpoint
    monkeypatch.setattr(checkpoints, "save_checkpoint", lambda *args: signal.raise_signal(signal.SIGINT) or save(*args))
    with pytest.raises(KeyboardInterrupt):
        train_linear(out=tmp_path)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_arrives_in_a_finaliser_is_not_lost(call_in_epoch, tmp_path):
    call_in_epoch(3, type("Finalised", (), {"__del__": lambda self: signal.raise_signal(signal.SIGTERM)}))
    with pytest.raises(SystemExit):
        train_linear(epochs=9, out=tmp_path)
    assert checkpoints.find_latest_epoch(tmp_path / "checkpoints") == 3


@pytest.mark.parametrize("max_file_size", [100, 20_000], ids=["in the history", "in a checkpoint"])
def test_a_full_disk_gives_one_message_and_keeps_the_last_checkpoint(call_in_epoch, tmp_path, caplog, max_file_size):
    model = nn.Dense(2000, kernel_init=nn.initializers.uniform())
    train = lambda **options: jbias.train(model, table(), optax.sgd(0.5), epochs=3, **options)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    call_in_epoch(2, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, limits[1])))
    try:
        with pytest.raises(OSError, match=r"^cannot write to .*File too large.* Epoch 1 is saved.*$"):
            train(out=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    gc.collect()  # asyncio logs a failed task when it is collected
    assert not caplog.records and [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]
    assert_same_history(train(out=tmp_path).history, train().history)


@pytest.fixture(params=[errno.ENOSYS, errno.ENOLCK])
def no_flock(monkeypatch, request):
    def refuse(*_):
        raise OSError(request.param, "flock is not supported")

    monkeypatch.setattr("fcntl.flock", refuse)
    monkeypatch.setattr(locking, "LEASE_SECONDS", 1.0)


def test_without_flock_a_lock_lasts_as_long_as_its_process(no_flock, tmp_path):
    lock = locking.acquire_lock(tmp_path)
    with pytest.raises(locking.RunDirectoryLockedError):
        locking.acquire_lock(tmp_path)
    marker = (tmp_path / ".lock.lease").read_text()
    lock.release()
    # What a job leaves when it is killed on another host, where its process ID cannot be looked up.
    assert socket.gethostname() in marker
    (tmp_path / ".lock.lease").write_text(marker.replace(socket.gethostname(), "other-node"))
    assert train_linear(out=tmp_path).status == "finished"


def test_a_run_that_has_lost_its_lease_stops_writing(no_flock, call_in_epoch, tmp_path):
    call_in_epoch(3, lambda: (tmp_path / ".lock.lease").unlink() or time.sleep(1))
    with pytest.raises(locking.RunDirectoryLockedError, match="taken over"):
        train_linear(out=tmp_path)
    assert jbias.load_run(tmp_path).epochs == 2
