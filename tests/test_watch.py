"""`run --watch`, on real files and real events."""

import contextlib
import errno
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from helpers import lines, spawn, synthetic, wait_until
from thermogate.contracts.errors import ConfigurationError, InvalidInputError
from thermogate.media import backlog, watch

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it is about inotify")


@pytest.mark.parametrize("budget", [{}, {"max_queue_ms": 30_000}])
def test_a_watched_file_is_an_input_once_it_is_whole(bench, budget):
    inbox, data = bench.photos(1), bench.image.read_bytes()
    task = bench.task(budget=budget)
    with spawn("run", "--json", "--task", task, "--watch", inbox, "--output", inbox / "out") as run:
        assert any("Watching" in line for line in run.stderr)

        def next_result():
            line = json.loads(run.stdout.readline())
            return line["input"].removeprefix(f"{inbox}/"), line["reason"]

        with open(inbox / "slow.png", "wb", buffering=0) as slow:
            slow.write(data[:50])
            (inbox / "reopened.png").write_bytes(data[:50])
            (inbox / "download.part").write_bytes(data)
            (inbox / ".hidden").write_bytes(data)
            time.sleep(0.2)
            shutil.copy2(bench.image, inbox / "copied.png")
            assert next_result() == ("copied.png", "ready")
            slow.write(data[50:])
        assert next_result() == ("slow.png", "ready")
        with open(inbox / "reopened.png", "ab") as reopened:
            reopened.write(data[50:])
        assert next_result() == ("reopened.png", "ready")
        (inbox / "download.part").rename(inbox / "download.png")
        assert next_result() == ("download.png", "ready")
        bench.image.rename(inbox / "moved in.png")
        assert next_result() == ("moved in.png", "ready")
        (inbox / "copied.png").write_bytes(data)
        assert next_result() == ("copied.png", "ready")

        run.send_signal(signal.SIGTERM)
        rest, errors = run.communicate()
    assert (rest, "6 of 6 released" in errors) == ("", True)
    assert len((inbox / "out").read_text().splitlines()) == 6


@pytest.fixture
def inbox(bench):
    folder = bench.folder / "parent" / "inbox"
    (folder / "sub").mkdir(parents=True)
    shutil.copy(bench.image, folder / "sub" / "old.png")
    return folder


@pytest.fixture
def command(bench, inbox):
    """Starts the command, and waits until it is watching."""
    runs = []

    def start(task, *arguments):
        runs.append(run := spawn("run", "--json", "--task", task, "--watch", inbox, *arguments))
        assert any("Watching" in line for line in run.stderr)
        return run

    yield start
    for run in runs:
        if run.poll() is None:
            run.kill()
            run.communicate()


def drop(bench, folder, count):
    """Later files have earlier names, so that order by name is not order of arrival."""
    paths = [str(folder / f"{number:02}.png") for number in reversed(range(count))]
    for path in paths:
        shutil.copy(bench.image, path)
    return paths


def results(run, count):
    read = [json.loads(run.stdout.readline()) for _ in range(count)]
    return [(line["input"], line["reason"]) for line in read]


def test_a_burst_is_done_in_order_however_long_it_waits(bench, inbox, command):
    task = bench.task(patience={"max_wait_s": 600}, budget={"max_waiting_frames": 2})
    run = command(task)
    bench.set(thermal="critical")
    paths = drop(bench, inbox, 30)
    time.sleep(2.5)  # Longer than the queue budget that qualification derives.
    bench.set()
    assert results(run, 30) == [(path, "ready") for path in paths]


@pytest.mark.parametrize("key", ["max_queue_ms", "max_output_age_ms"])
def test_a_stated_budget_lets_files_expire(bench, inbox, command, key):
    run = command(bench.task(patience={"max_wait_s": 600}, budget={key: 1000}))
    bench.set(thermal="critical")
    paths = drop(bench, inbox, 3)
    assert results(run, 3) == [(path, "queue_expired") for path in paths]


@pytest.mark.parametrize("budget", [{}, {"max_queue_ms": 60_000}])
def test_an_interrupted_watch_names_what_it_left_undone(bench, inbox, command, budget):
    task = bench.task(
        synthetic("only", script=["hang"]), budget={"max_latency_ms": 60_000} | budget
    )
    run = command(task, "--output", bench.folder / "out")
    paths = drop(bench, inbox, 4)
    time.sleep(0.3)
    run.terminate()
    printed, errors = run.communicate()
    assert "Left undone (4)" in errors
    assert all(path in errors for path in paths)
    for text in (printed, (bench.folder / "out").read_text()):
        assert sorted((line["input"], line["reason"]) for line in lines(text)) == [
            (path, "closed") for path in sorted(paths)
        ]


def test_a_lost_mode_comes_back_unless_recovery_is_off(bench, inbox, command):
    patience = {"max_wait_s": 30, "recover_after_s": 0}
    task = bench.task(synthetic("only", script=["ok", "raise"]), patience=patience)
    run = command(task)
    drop(bench, inbox, 3)
    assert [reason for _, reason in results(run, 3)] == ["ready", "provider_rejected", "ready"]
    run.terminate()
    run.communicate()

    run = command(task, "--no-recover")
    run.suspend()  # So that all have arrived before it stops.
    paths = drop(bench, inbox, 5)
    run.resume()
    printed, errors = run.communicate(timeout=60)
    assert [line["input"] for line in lines(printed)] == paths
    assert (run.returncode, "Left undone (2)" in errors) == (3, True)


def test_results_never_go_to_a_removed_file(bench, inbox, command):
    run = command(bench.task(), "--output", inbox / "out")
    drop(bench, inbox, 1)
    results(run, 1)
    (inbox / "out").unlink()
    drop(bench, inbox, 1)
    assert "--output was removed" in run.communicate(timeout=60)[1]


@linux_only
def test_nothing_is_missed_or_repeated_after_an_overflow(bench, inbox, command):
    run = command(bench.task())
    first = drop(bench, inbox, 2)
    assert results(run, 2) == [(path, "ready") for path in first]
    run.suspend()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        (inbox / f".noise{number % 2}").touch()
    (inbox / "sub").rename(inbox / "renamed")
    (inbox / "new").mkdir()
    unheard = drop(bench, inbox / "new", 3)
    run.resume()
    assert sorted(results(run, 3)) == [(path, "ready") for path in sorted(unheard)]
    [last] = drop(bench, inbox / "renamed", 1)
    assert results(run, 1) == [(last, "ready")]
    run.terminate()
    assert run.communicate()[0] == ""


@pytest.fixture
def watching(bench, monkeypatch):
    """Starts a watch in this process, with nothing taking its files."""
    monkeypatch.setattr(watch, "_CHECK_EVERY_S", 0.1)
    with contextlib.ExitStack() as stack:
        yield lambda folder: stack.enter_context(watch.FolderWatch(str(folder), 2**20))


def expect(watched, paths):
    """These, and then nothing more."""
    wait_until(lambda: len(watched.backlog.paths()) >= len(paths))
    assert (sorted(watched.undone()), watched.failure) == (sorted(paths), None)


def remake(folder, clear):
    clear(folder)
    folder.mkdir(parents=True)


def rename(folder):
    folder.rename(folder.with_name("away"))


def relink(link):
    (link.parent / "target").mkdir()
    rename(link)
    link.symlink_to("target")


CHANGES = {
    "removed and made again": lambda inbox: remake(inbox, shutil.rmtree),
    "renamed and made again": lambda inbox: remake(inbox, rename),
    "its parent removed": lambda inbox: remake(inbox, lambda _: shutil.rmtree(inbox.parent)),
    "its parent renamed": lambda inbox: remake(inbox, lambda _: rename(inbox.parent)),
    "made a link": relink,
    "its subfolder made again": lambda inbox: remake(inbox / "sub", shutil.rmtree),
    "its subfolder renamed": lambda inbox: remake(inbox / "sub", rename),
    "its subfolder made a link": lambda inbox: (
        shutil.rmtree(inbox / "sub"),
        (inbox / "sub").symlink_to(inbox.parent),
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_watch_outlives_its_folders(bench, inbox, watching, change):
    watched = watching(inbox)
    CHANGES[change](inbox)
    (inbox / "sub").mkdir(exist_ok=True)
    paths = drop(bench, inbox, 2) + drop(bench, inbox / "sub", 2)
    expect(watched, paths)
    paths.append(shutil.copy(bench.image, str(inbox / "sub" / "later.png")))
    expect(watched, paths)


def test_links_are_followed_and_give_each_file_once(bench, inbox, watching):
    (bench.folder / "outside").mkdir()
    (bench.folder / "link").symlink_to(inbox)
    (inbox / "alias").symlink_to("sub")
    (inbox / "loop").symlink_to(".")
    watched = watching(link := bench.folder / "link")
    (inbox / "outside").symlink_to(bench.folder / "outside")
    paths = [path for name in ("", "sub", "outside") for path in drop(bench, link / name, 1)]
    for name in ("hard.png", "harder.png"):
        os.link(bench.image, link / name)
        paths.append(str(link / name))
    expect(watched, paths)


def test_a_folder_that_stays_away_ends_the_watch_with_a_message(inbox, watching, monkeypatch):
    monkeypatch.setattr(watch, "_GONE_AFTER_S", 0.2)
    watched = watching(inbox)
    rename(inbox.parent)
    assert watched.backlog.first() is None
    assert "the watched folder has gone" in str(watched.failure)


def test_waiting_files_follow_renames_and_are_never_swapped(bench, inbox, watching, monkeypatch):
    monkeypatch.setattr(backlog, "_MAX_HELD_BYTES", 0)
    watched = watching(inbox)
    expect(watched, drop(bench, inbox / "sub", 4))
    os.utime(inbox / "sub" / "03.png", (5, 5))
    wait_until(lambda: watched.backlog.first().retimed_ns)
    os.remove(inbox / "sub" / "01.png")
    (inbox / "sub").rename(inbox / "trip")
    (inbox / "trip" / "00.png").write_bytes(bench.image.read_bytes() + b"more")
    wait_until(lambda: len(watched.backlog.paths()) == 5)
    read = []
    for _ in range(5):
        file = watched.backlog.first()
        try:
            read.append((file.path.removeprefix(f"{inbox}/"), len(watched.read(file))))
        except InvalidInputError:
            read.append((os.path.basename(file.path), "lost, and said so"))
        watched.backlog.finish(file)
    size = bench.image.stat().st_size
    assert read == [
        ("trip/03.png", size),
        ("trip/02.png", size),
        ("01.png", "lost, and said so"),
        ("00.png", "lost, and said so"),
        ("trip/00.png", size + 4),
    ]
    assert watched.undone() == []


def test_a_short_burst_to_one_name_loses_no_frame(bench, inbox, watching):
    watched = watching(inbox)
    frames = [bench.image.read_bytes() + bytes(number) for number in range(3)]
    for count, frame in enumerate(frames, start=1):
        (inbox / "latest.png").write_bytes(frame)
        expect(watched, [str(inbox / "latest.png")] * count)
    for frame in frames:
        file = watched.backlog.first()
        assert watched.read(file) == frame
        watched.backlog.finish(file)


@linux_only
def test_running_out_of_watches_refuses_a_start_and_is_survived_later(
    bench, inbox, watching, monkeypatch
):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "inotify watch limit reached")

    watched = watching(inbox)
    monkeypatch.setattr("watchdog.observers.inotify_c.InotifyFD.add_callback", refuse)
    (inbox / "new").mkdir()
    expect(watched, paths := drop(bench, inbox / "new", 1))
    expect(watched, [*paths, shutil.copy(bench.image, str(inbox / "new" / "later.png"))])
    with pytest.raises(ConfigurationError, match="watch limit"):
        watching(inbox)
