"""Video from a file or a pipe: which frames run, and what is said of those that can't."""

import contextlib
import io
import os
import signal
import subprocess
import threading
import time
from fractions import Fraction

import av
import pytest

import documents
import thermogate as tg
from documents import draw_number, make_pdf, make_video
from helpers import cli, lines, spawn, synthetic
from thermogate.media.pipes import Pace


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    yield from documents.open_engine(tmp_path_factory.mktemp("video"))


def read(engine, source, every_s=1):
    """Each result's time, and the number that the model saw or the cause of the refusal."""
    return [
        (result.time_ms, result.value["number"] if result.ready else result.detail)
        for result in engine.run_batch([source], every_s=every_s)
    ]


@contextlib.contextmanager
def pipe_of(chunks, pause_s=0):
    reading, writing = os.pipe()

    def write():
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as pipe:
            for chunk in chunks:
                pipe.write(chunk)
                pipe.flush()
                time.sleep(pause_s)

    threading.Thread(target=write, daemon=True).start()
    with open(reading, "rb", buffering=0) as pipe:
        yield pipe


def encode_image(number, format):
    file = io.BytesIO()
    draw_number(number).save(file, format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx264", {"g": "12", "bf": "3"}),
        ("mp4", "libx264", {"g": "12", "x264-params": "open-gop=1:scenecut=0:b-adapt=0"}),
        ("mov", "libx265", {"x265-params": "keyint=12:log-level=none"}),
        ("matroska", "libx264", {"g": "250"}),
        ("webm", "libvpx-vp9", {"g": "12", "deadline": "realtime"}),
        ("mpegts", "libx264", {"g": "12"}),
        ("mpeg", "mpeg2video", {"bf": "2"}),
        ("flv", "libx264", {}),
        ("asf", "wmv2", {}),
        ("avi", "mpeg4", {}),
        ("avi", "mpeg4", {"bf": "2"}),
        ("avi", "libx264", {"g": "12", "bf": "0"}),
        ("avi", "mjpeg", {}),
        ("h264", "libx264", {"g": "12", "bf": "0"}),
        ("yuv4mpegpipe", "rawvideo", {}),
    ],
)
def test_each_result_is_of_the_frame_on_screen_at_its_time(engine, container, codec, options):
    video = make_video(60, 25, container, codec, options=options)
    for every_ms in (130, 1000):
        expected = [(time_ms, time_ms // 40) for time_ms in range(0, 2400, every_ms)]
        assert read(engine, video, every_ms / 1000) == expected


@pytest.mark.parametrize("container", ["avi", "h264"])
def test_b_frames_with_no_timestamps_are_a_few_frames_out_at_most(engine, container):
    results = read(engine, make_video(60, 25, container, options={"g": "12", "bf": "3"}), 0.13)
    assert [time_ms for time_ms, _ in results] == list(range(0, 2400, 130))
    assert max(abs(number - time_ms // 40) for time_ms, number in results) <= 3


def test_no_frame_runs_twice(engine):
    assert read(engine, make_video(3, fps=1), 0.4) == [(0, 0), (1200, 1), (2000, 2)]
    assert read(engine, make_video(2, Fraction(1, 3600)), 0.001) == [(0, 0), (3_600_000, 1)]


def test_recordings_joined_end_to_end_share_one_timeline(engine):
    video = make_video(20, container="mpegts")
    assert read(engine, video * 2) == [(0, 0), (1000, 10), (2000, 0), (3000, 10)]


@pytest.mark.parametrize(
    ("degrees", "size", "white"),
    [
        (0, [128, 96], ["top left", "bottom left"]),
        (-90, [96, 128], ["top left", "top right"]),
        (90, [96, 128], ["bottom right", "bottom left"]),
        (180, [128, 96], ["top right", "bottom right"]),
    ],
)
def test_a_phones_rotated_video_is_upright(engine, degrees, size, white):
    """Frame 1 has a white stripe at its left edge. Positive degrees are anticlockwise."""
    video = make_video(2, 1, "mp4", adjust=lambda track: track.set_display_rotation(degrees))
    _, result = engine.run_batch([video])
    assert result.value["size"] == size
    assert result.value["white"] == white


def test_a_frame_has_square_pixels_and_a_function_gets_its_full_size(engine):
    def widen(track):
        track.codec_context.sample_aspect_ratio = Fraction(2)

    results = engine.run_batch([make_video(1, adjust=widen), make_video(1, size=(2560, 32))])
    assert [result.value["size"] for result in results] == [[256, 96], [2560, 32]]


@pytest.mark.parametrize("container", ["matroska", "avi"])
def test_a_truncated_video_says_so_after_its_good_frames(engine, container):
    video = make_video(100, container=container, codec="mjpeg")
    *good, (time_ms, cause) = read(engine, video[: len(video) * 55 // 100])
    assert good == [(1000 * second, 10 * second) for second in range(len(good))]
    assert time_ms == 1000 * len(good) >= 5000
    assert "truncated or corrupt after" in cause


def test_a_damaged_frame_costs_only_itself(engine):
    video = bytearray(make_video(3, 1, "avi", "mjpeg"))
    with av.open(io.BytesIO(video)) as container:
        frame = bytes(list(container.demux())[1])
    start = video.index(frame)
    video[start : start + len(frame)] = bytes(len(frame))
    assert read(engine, bytes(video)) == [(0, 0), (1000, "the frame is damaged"), (2000, 2)]


def test_a_file_with_no_usable_video_gets_its_cause(engine, bench):
    [(_, cause)] = read(engine, make_video(30, container="mp4")[:-200])
    assert "truncated or corrupt" in cause
    sound = os.path.join(os.path.dirname(__file__), "data", "visit.ogg")
    assert read(engine, sound) == [(None, "it is not an image, and has no video track")]
    with bench.engine(limits={"max_pixels": 10_000, "max_edge": 64}) as small:
        [(_, cause)] = read(small, make_video(1))
    assert "limits.max_pixels" in cause


def test_a_playlist_is_never_followed(engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.ts").write_bytes(make_video(10, container="mpegts"))
    playlists = {
        "list.m3u8": "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
        "list.mp4": "ffconcat version 1.0\nfile other.ts\n",
        "list.mjpeg": "ffconcat version 1.0\nfile other.ts\n",  # This name goes to the demuxer.
    }
    for name, text in playlists.items():
        (tmp_path / name).write_text(text)
    assert [result.reason for result in engine.run_batch(playlists)] == ["invalid_input"] * 3


def test_a_pipe_may_hold_any_kind_of_input(engine):
    def read_piped(data):
        with pipe_of([data]) as pipe:
            return read(engine, pipe)

    assert read_piped(make_video(20)) == [(0, 0), (1000, 10)]
    streamable = {"movflags": "frag_keyframe+empty_moov"}
    assert read_piped(make_video(20, 10, "mp4", container_options=streamable))[1] == (1000, 10)
    assert "index at the end" in read_piped(make_video(20, container="mp4"))[0][1]
    assert read_piped(make_pdf(2)) == [(None, 1), (None, 2)]
    assert read_piped(b"") == [(None, "the file is empty")]
    for format in ("JPEG", "PNG", "PPM"):
        images = [encode_image(number, format) for number in range(30)]
        assert read_piped(images[7]) == [(None, 7)]
        assert read_piped(b"".join(images)) == [(0, 0), (1000, 25)]


def test_a_piped_file_waits_for_a_slow_engine(bench):
    task = bench.task(synthetic("slow", latency_ms=30))
    options = {"stdin": subprocess.PIPE, "text": False}
    with spawn("run", "-", "--json", "--every", 2, "--task", task, **options) as run:
        printed, _ = run.communicate(make_video(120, fps=2))
    rows = [(row["input"], row["time_ms"], row["reason"]) for row in lines(printed)]
    assert rows == [("-", time_ms, "ready") for time_ms in range(0, 60_000, 2000)]
    assert run.returncode == 0


def test_a_live_stream_drops_stale_frames_and_keeps_up(bench):
    header, *frames = make_video(125, 50, "yuv4mpegpipe", "rawvideo").split(b"FRAME\n")
    chunks = [header, *(b"FRAME\n" + frame for frame in frames)]
    with bench.engine(synthetic("slow", latency_ms=120)) as engine:
        engine.prepare()
        with pipe_of(chunks, pause_s=0.02) as camera:
            results = list(engine.run_batch([camera], every_s=0.02))
    assert [result.time_ms for result in results] == list(range(0, 2500, 20))
    reasons = [result.reason for result in results]
    assert reasons.count("queue_expired") >= 40
    assert "ready" in reasons[-40:]


def test_ctrl_c_ends_a_stream_cleanly(bench):
    options = {"stdin": subprocess.PIPE, "text": False}
    with spawn("run", "-", "--json", "--task", bench.task(), **options) as run:
        run.stdin.write(make_video(20, container="mpegts"))
        run.stdin.flush()
        assert run.stdout.readline()
        run.send_signal(signal.SIGINT)
        assert run.wait(30) == 130
        assert b"Traceback" not in run.stderr.read()


def test_closing_the_engine_ends_a_stalled_stream(bench):
    reading, writing = os.pipe()
    os.write(writing, make_video(20, container="mpegts"))
    with bench.engine() as engine, open(reading, "rb", buffering=0) as stalled:
        results = engine.run_batch([stalled], every_s=60)
        assert next(results).ready
        threading.Timer(0.1, engine.close).start()
        assert list(results) == []
        os.close(writing)


@pytest.mark.parametrize(
    ("arrives_at", "is_live"),
    [
        pytest.param(lambda video_s: video_s, True, id="a camera"),
        pytest.param(lambda video_s: max(0, video_s - 3), True, id="a camera, after its buffer"),
        pytest.param(lambda video_s: video_s // 2 * 2, True, id="a camera, in segments"),
        pytest.param(lambda video_s: video_s / 1.018, True, id="a camera, with a fast clock"),
        pytest.param(lambda video_s: video_s / 2, False, id="a file, at double speed"),
        pytest.param(lambda video_s: video_s // 5 * 2, False, id="a file, with stalls"),
    ],
)
def test_a_stream_is_live_if_it_comes_no_faster_than_it_plays(arrives_at, is_live):
    pace, verdicts = Pace(), []
    for frame in range(500):
        pace.observe(frame / 25, arrives_at(frame / 25))
        verdicts.append(pace.is_live)
    assert set(verdicts[250:]) == {is_live}


@pytest.mark.parametrize("every", ["0", "-1", "nan", "inf"])
def test_a_bad_interval_is_refused(engine, bench, every):
    refused = cli("run", bench.image, "--every", every)
    assert refused.exit_code == 2
    assert "--every must be" in refused.stderr
    with pytest.raises(tg.ContractError, match="every_s"):
        next(engine.run_batch([bench.image], every_s=float(every)))
