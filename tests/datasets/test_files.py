import functools
import hashlib
import http.server
import io
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from jbias.datasets._files import Archive, find_file


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Serve an archive on loopback. In a tar file, a text stands for a link to that path."""

    def publish(name, members):
        if name.endswith(".zip"):
            with zipfile.ZipFile(tmp_path / name, "w") as archive:
                for member, content in members.items():
                    archive.writestr(member, content)
        else:
            with tarfile.open(tmp_path / name, "w:gz") as archive:
                for member, content in members.items():
                    entry = tarfile.TarInfo(member)
                    if isinstance(content, str):
                        entry.type, entry.linkname, content = tarfile.SYMTYPE, content, b""
                    entry.size = len(content)
                    archive.addfile(entry, io.BytesIO(content))
        digest = hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
        return Archive(f"http://127.0.0.1:{server.server_port}/{name}", digest)

    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("JBIAS_DATA", raising=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield publish
        server.shutdown()


@pytest.mark.parametrize("name", ["data.zip", "data.tar.gz"])
def test_a_download_shows_progress_and_is_kept(publish, tmp_path, capsys, name):
    archive = publish(name, {"set/a.bin": b"a", "set/b.bin": b"b"})
    assert find_file("set/a.bin", archive).read_bytes() == b"a" and "100%" in capsys.readouterr().err
    (tmp_path / name).unlink()
    assert find_file("set/b.bin", archive).read_bytes() == b"b"


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("something else")])
def test_a_failed_download_says_which_file_to_put_where(publish, tmp_path, damage):
    archive = publish("data.zip", {"a.bin": b"a"})
    damage(tmp_path / "data.zip")
    with pytest.raises(OSError, match=r"Fetch http.*data\.zip.*set JBIAS_DATA.*holds a\.bin"):
        find_file("a.bin", archive)
    assert not list((tmp_path / "cache").iterdir())


def test_a_download_is_retried_after_an_error_a_dropped_connection_and_wrong_content(publish, monkeypatch):
    serve_file = http.server.SimpleHTTPRequestHandler.do_GET

    def send_body(handler, declared_length):
        handler.send_response(200)
        handler.send_header("Content-Length", str(declared_length))
        handler.end_headers()
        handler.wfile.write(b"abc")

    responses = [lambda h: h.send_error(503), lambda h: send_body(h, 1000), lambda h: send_body(h, 3), serve_file]
    monkeypatch.setattr(http.server.SimpleHTTPRequestHandler, "do_GET", lambda handler: responses.pop(0)(handler))
    assert find_file("a.bin", publish("data.zip", {"a.bin": b"a"})).read_bytes() == b"a" and not responses


def test_a_users_copy_comes_first(publish, tmp_path, monkeypatch):
    archive = publish("data.zip", {"a.bin": b"a"})
    (tmp_path / "old.bin").write_text("mine")
    monkeypatch.setenv("JBIAS_DATA", str(tmp_path))
    assert find_file("a.bin", archive, older="old.bin").read_text() == "mine" and not (tmp_path / "cache").exists()


@pytest.mark.parametrize("members", [{"../../../outside": b"x"}, {"link": "../../..", "link/outside": b"x"}])
def test_a_tar_file_cannot_write_outside_its_folder(publish, tmp_path, members):
    with pytest.raises(OSError, match="outside the destination"):
        find_file("a.bin", publish("data.tar.gz", {"a.bin": b"a"} | members))
    assert not list(tmp_path.rglob("outside")) and not list(tmp_path.rglob("a.bin"))


def test_nor_can_a_zip_file(publish, tmp_path):
    path = find_file("a.bin", publish("data.zip", {"a.bin": b"a", "../../../outside": b"x"}))
    assert list(tmp_path.rglob("outside")) == [path.with_name("outside")]


def test_an_interrupted_unpacking_leaves_no_half_file(publish, monkeypatch):
    def interrupted(self, folder):
        folder.mkdir()
        (folder / "a.bin").write_bytes(b"ha")
        raise KeyboardInterrupt

    archive = publish("data.zip", {"a.bin": b"half"})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(zipfile.ZipFile, "extractall", interrupted)
        find_file("a.bin", archive)
    assert find_file("a.bin", archive).read_bytes() == b"half"


def test_jobs_that_start_together_all_get_the_file(publish):
    archive = publish("data.zip", {"a.bin": b"a" * 10**6})
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: find_file("a.bin", archive).stat().st_size, range(4))) == {10**6}
