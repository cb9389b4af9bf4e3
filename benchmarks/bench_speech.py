"""leaks on synthesised speech; errors and time on real speech; memory on long audio.

The real speech is the LibriVox reading in Debian's pocketsphinx-testdata. It is repeated with
uneven pauses, so that windows are cut at different places. Errors are counted with the synthetic
screener, so that redactions don't pass for them; time is taken with the real one.

It takes about two minutes. Raise the constants below for steadier figures.
"""

import random
import re
import subprocess
import tempfile
import time
import wave
from functools import partial
from pathlib import Path

import jiwer
import psutil
from faster_whisper import WhisperModel

import thermogate
from serving import Server
from support import MIB, command, medians, resident_and_peak, row
from thermogate_whisper import thermogate_providers
from voice import LIBRIVOX, RATE, VOICES, read_wav, speak, words

LEAK_ROUNDS = 4  # Each has one sentence for each kind of identifier.
LONG_SECONDS = 60
SHORT_TURNS = 3
LONG_TURNS = 1
MEMORY_MINUTES = (1, 8)

SETTINGS = {"allow_unmonitored_heat": True}
TASK = 'allow_unmonitored_heat = true\n[[modes]]\nprovider = "whisper"\nmodel = "openai/whisper-{}"'
FIRST = ("Marisol", "Desmond", "Ingrid", "Tobias", "Yusuf", "Colette", "Anders", "Priya", "Lorcan")
LAST = ("Okafor", "Brandvold", "Quintero", "Fairweather", "Nakamura", "Thistle", "Kowalczyk")
TOWNS = ("Duluth", "Tewkesbury", "Albuquerque", "Kilmarnock", "Fresno", "Chattanooga")
MONTHS = ("January", "March", "May", "August", "October", "December")
DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def invent(generator: random.Random) -> list[tuple[str, str, str, str]]:
    """A kind, the words before, the identifier, and the words after."""
    pick = generator.choice
    name = pick(LAST)

    def digits(*groups: int) -> str:
        return ", ".join(" ".join(generator.choices(DIGITS, k=size)) for size in groups)

    date = f"{pick(MONTHS)} {generator.randint(4, 20)}th, {generator.randint(1950, 1999)}"
    return [
        ("name", "Yesterday I spoke with", f"{pick(FIRST)} {name}", "about the cough."),
        ("spelt", "The surname is spelt", ", ".join(name.upper()), "if you need it."),
        ("phone", "You can ring me on", digits(3, 3, 4), "after lunch."),
        ("record", "The reference is", f"{pick('BKMT')}, {digits(3, 3)}", "on the letter."),
        ("date", "She was born on", date, "and is well."),
        ("place", "They moved to", pick(TOWNS), "for work."),
        (
            "email",
            "Please write to",
            f"{pick(FIRST)} dot {name} at example dot com",
            "with the result.",
        ),
    ]


def leaks(scratch: Path) -> None:
    """A leak is any word more than the sentence around the identifier has, even a misheard one."""
    generator = random.Random(11)
    tally = {}
    examples = []
    with thermogate.Transcriber(thermogate.Task.from_dict(SETTINGS)) as transcriber:
        for round_ in range(LEAK_ROUNDS):
            for kind, before, identifier, after in invent(generator):
                file = speak(
                    f"{before} {identifier}, {after}", scratch / "said.wav", VOICES[round_ % 2]
                )
                shown = " ".join(each.text or "" for each in transcriber.transcribe(file))
                left = [word for word in words(shown) if word != "redacted"]
                leaked = len(left) > len(words(f"{before} {after}")) or "[REDACTED]" not in shown
                tally.setdefault(kind, []).append(leaked)
                if leaked:
                    examples.append(shown)
    tally["all"] = [leak for each in tally.values() for leak in each]
    row("Identifier", "Leaked in whole or part")
    for kind, each in tally.items():
        row(kind, f"{sum(each)} of {len(each)}")
    print(*examples, sep="\n")


def reading(file: Path, seconds: int) -> str:
    """Write about this much of the real speech, and give its reference text."""
    lines = re.findall(r"<s> (.*) </s> \((.*)\)", (LIBRIVOX / "transcription").read_text())
    generator, said = random.Random(seconds), []
    with wave.open(str(file), "wb") as out:
        out.setparams((1, 2, 16_000, 0, "NONE", ""))
        while out.tell() < seconds * 16_000:
            for text, name in generator.sample(lines, len(lines)):
                with wave.open(str(LIBRIVOX / f"{name}.wav")) as clip:
                    out.writeframes(clip.readframes(clip.getnframes()))
                out.writeframes(bytes(2 * generator.randrange(8000)))
                said.append(text)
    return " ".join(said)


def accuracy(scratch: Path) -> None:
    reference = " ".join(words(reading(long := scratch / "real.wav", LONG_SECONDS)))
    [offer] = thermogate_providers("openai/whisper-base", thermogate.Options())
    alone = WhisperModel(
        str(offer.folder), "cpu", compute_type="int8", cpu_threads=psutil.cpu_count()
    )

    def on_its_own(file: Path) -> str:
        # Its default, to prompt each window with the last, copes badly with speech that repeats.
        segments, _ = alone.transcribe(read_wav(file), "en", condition_on_previous_text=False)
        return " ".join(segment.text for segment in segments)

    def through(transcriber: thermogate.Transcriber, file: Path) -> str:
        return " ".join(passage.text or "" for passage in transcriber.transcribe(file))

    row("Audio", "faster-whisper alone", "Library", "Server", "Command, from start to exit")
    task = scratch / "base.toml"
    task.write_text(TASK.format("base"))
    with thermogate.Transcriber(task) as screened, Server(task) as server:
        create = server.client.audio.transcriptions.create
        for file, turns in ((min(LIBRIVOX.glob("*.wav")), SHORT_TURNS), (long, LONG_TURNS)):
            name = f"{len(read_wav(file)) / RATE:.0f} s"
            transcribe = command("transcribe", "--task", task, file)
            sides = {
                "alone": partial(on_its_own, file),
                "library": partial(through, screened, file),
                "server": partial(create, model="any", file=file),
                "command": partial(subprocess.run, transcribe, check=True, capture_output=True),
            }
            base, *rest = medians(sides, turns, pause_s=0.3)
            row(name, f"{base:.2f} s", *(f"{each:.2f} s ({each / base:.2f}x)" for each in rest))
    unredacted = thermogate.Task.from_dict(SETTINGS | {"screener": {"provider": "synthetic"}})
    with thermogate.Transcriber(unredacted) as transcriber:
        texts = on_its_own(long), through(transcriber, long)
    theirs, ours = (jiwer.wer(reference, " ".join(words(text))) for text in texts)
    row("Word error rate", f"{theirs:.1%}", f"{ours:.1%}")


def memory(scratch: Path) -> None:
    row("Audio", "Peak of the engine, screener and recogniser")
    task = scratch / "task.toml"
    task.write_text(TASK.format("tiny"))
    thermogate.Transcriber(task).close()
    for minutes in MEMORY_MINUTES:
        reading(file := scratch / "long.wav", minutes * 60)
        transcribe = command("transcribe", "--task", task, file)
        process = psutil.Popen(transcribe, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        peaks: dict[int, int] = {}
        while process.poll() is None:
            for each in (process, *process.children()):
                peaks[each.pid] = max(peaks.get(each.pid, 0), resident_and_peak(each.pid)[1])
            time.sleep(0.5)
        row(
            f"{minutes} minutes",
            ", ".join(f"{peak // MIB} MiB" for peak in peaks.values()),
            process.returncode,
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        leaks(Path(scratch))
        if not LIBRIVOX.is_dir():
            print("The rest is skipped: install Debian's pocketsphinx-testdata.")
            return
        accuracy(Path(scratch))
        memory(Path(scratch))
