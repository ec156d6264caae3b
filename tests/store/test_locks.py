import errno
import fcntl
import multiprocessing
import os

import pytest

from nipype_confound.store import locks
from nipype_confound.store.locks import Busy, locked


@pytest.fixture(params=[None, errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def refusal(request, monkeypatch):
    def flock(*arguments):
        raise OSError(request.param, os.strerror(request.param))

    if request.param:
        monkeypatch.setattr(fcntl, "flock", flock)
    return request.param


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_lock_has_one_holder_at_a_time(refusal, tmp_path):
    def hold():
        with locked(tmp_path / "lock"):
            held.set()
            release.wait()

    forking = multiprocessing.get_context("fork")
    held, release = forking.Event(), forking.Event()
    holder = forking.Process(target=hold, daemon=True)
    holder.start()
    assert held.wait(60)
    with pytest.raises(Busy) as busy, locked(tmp_path / "lock", 0):
        pass
    assert ("delete" in str(busy.value)) == bool(refusal)
    release.set()
    with locked(tmp_path / "lock"):
        holder.join()
    assert not (tmp_path / "lock.held").exists()


def test_without_flock_a_killed_holder_frees_its_own_host_and_is_explained_on_another(monkeypatch, tmp_path):
    def die():
        with locked(tmp_path / "lock"):
            os._exit(1)

    def flock(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    monkeypatch.setattr(fcntl, "flock", flock)
    holder = multiprocessing.get_context("fork").Process(target=die)
    holder.start()
    holder.join()
    assert (tmp_path / "lock.held").exists()
    with locked(tmp_path / "lock", 5):
        pass

    monkeypatch.setattr(locks, "_PATIENCE_WITHOUT_FLOCK", 0.1)
    (tmp_path / "lock.held").write_text(f"{holder.pid}\nanother-host\n")
    with pytest.raises(Busy, match=r"delete .*lock\.held"), locked(tmp_path / "lock"):
        pass
