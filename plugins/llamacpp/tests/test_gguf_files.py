"""The ways to name a GGUF, and what is said of files that can't be used."""

import hashlib
import subprocess
import sys

import pytest

import thermogate as tg
from helpers import cli
from thermogate_llamacpp import thermogate_providers
from tiny_ggufs import write_model, write_projector

HELLO = tg.ChatRequest([tg.Message("user", "Hello")], 8, logprobs=True)


def offer(folder, model, **options):
    [only] = thermogate_providers(model, tg.Options(options, str(folder)))
    return only


def test_a_file_a_folder_and_split_files_are_the_same_model(tmp_path):
    for name in ("whole", "split"):
        (tmp_path / name).mkdir()
    write_model(tmp_path / "whole/tiny Q4.gguf")
    write_model(tmp_path / "split/big.gguf", split_max_tensors=5)
    (tmp_path / "sha256-0a1b").symlink_to("whole/tiny Q4.gguf")
    names = {
        "whole/tiny Q4.gguf": "tiny Q4+llamacpp",
        "whole": "whole+llamacpp",
        "split": "split+llamacpp",
        "split/big-00002-of-00003.gguf": "big+llamacpp",
        "sha256-0a1b": "sha256-0a1b+llamacpp",
    }
    offers = [offer(tmp_path, model) for model in names]
    assert [each.name for each in offers] == list(names.values())
    assert not any(each.takes_images for each in offers)
    assert len({each.load().infer(HELLO).logprobs for each in offers}) == 1


def test_a_projector_is_named_or_found_in_the_folder(tmp_path):
    write_model(tmp_path / "model.gguf")
    write_projector(tmp_path / "eyes.gguf")
    pair = offer(tmp_path, "model.gguf", projector="eyes.gguf")
    assert pair.takes_images
    assert pair.metadata() == offer(tmp_path, ".").metadata()
    assert pair.metadata() != offer(tmp_path, "model.gguf").metadata()


@pytest.fixture
def faulty(tmp_path):
    whole = write_model(tmp_path / "good.gguf").read_bytes()
    write_projector(tmp_path / "mmproj.gguf")
    write_projector(tmp_path / "wider.gguf", width=96)
    write_model(tmp_path / "bert.gguf", keys={"llama.attention.causal": False})
    write_model(tmp_path / "embed.gguf", keys={"llama.pooling_type": 3})
    write_model(tmp_path / "lora.gguf", keys={"general.type": "adapter"})
    write_model(tmp_path / "future.gguf", "gpt9")
    write_model(tmp_path / "mute.gguf", template="Nothing")
    write_model(tmp_path / "part.gguf", split_max_tensors=5)
    (tmp_path / "part-00003-of-00003.gguf").unlink()
    (tmp_path / "half.gguf").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "stub.gguf").write_bytes(whole[:60])
    (tmp_path / "page.gguf").write_text("<!doctype html>")
    (tmp_path / "broken.jinja").write_text("{% if")
    (tmp_path / "lfs.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    (tmp_path / "two").mkdir()
    for name in ("q4", "q8"):
        write_model(tmp_path / f"two/{name}.gguf")
    return tmp_path


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("absent.gguf", {}, "must be a file that exists"),
        ("page.gguf", {}, "page.gguf is not a GGUF file"),
        ("lfs.gguf", {}, "Git LFS pointer"),
        ("stub.gguf", {}, "cut short or damaged"),
        ("part-00001-of-00003.gguf", {}, "part-00003-of-00003.gguf can't be read"),
        ("two", {}, "has q4.gguf, q8.gguf"),
        ("mmproj.gguf", {}, "is a projector"),
        ("bert.gguf", {}, "is an encoder"),
        ("embed.gguf", {}, "is an embedding"),
        ("lora.gguf", {}, "is a LoRA adapter"),
        ("good.gguf", {"projector": "good.gguf"}, "must be an image projector"),
        ("good.gguf", {"projector": "absent"}, "options.projector can't be used"),
        ("good.gguf", {"chat_template": "absent"}, "options.chat_template must be"),
    ],
)
def test_a_wrong_file_is_named_before_any_load(faulty, model, options, message):
    with pytest.raises(tg.ConfigurationError, match=message):
        offer(faulty, model, **options).metadata()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("half.gguf", {}, "half.gguf: .*corrupted or incomplete"),
        ("future.gguf", {}, "future.gguf: .*unknown model architecture: 'gpt9'"),
        ("good.gguf", {"projector": "wider.gguf"}, "wider.gguf: .*mismatch"),
        ("mute.gguf", {}, "chat template can't format"),
        ("good.gguf", {"chat_template": "broken.jinja"}, "chat template is not valid Jinja"),
    ],
)
def test_a_failure_to_load_gives_its_cause(faulty, model, options, message):
    with pytest.raises(ValueError, match=message):
        offer(faulty, model, **options).load()


def test_a_file_in_a_hub_repository_is_found_offline_and_checked(tmp_path, monkeypatch):
    repository = tmp_path / "models--owner--tiny-GGUF"
    link = repository / "snapshots" / ("a" * 40) / "Q4/tiny[1].gguf"
    for folder in (link.parent, repository / "blobs", repository / "refs"):
        folder.mkdir(parents=True)
    (repository / "refs/main").write_text("a" * 40)
    content = write_model(tmp_path / "tiny.gguf").read_bytes()
    blob = repository / "blobs" / hashlib.sha256(content).hexdigest()
    blob.write_bytes(content)
    link.symlink_to(blob)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))

    def in_hub(**options):
        return offer(tmp_path, "owner/tiny-GGUF", file="Q4/tiny[1].gguf", **options)

    assert in_hub().is_fetched()
    assert in_hub().metadata() == offer(tmp_path, "tiny.gguf").metadata()
    assert not in_hub(projector="mmproj.gguf").is_fetched()
    blob.write_bytes(content[:-1] + b"!")
    with pytest.raises(tg.PluginError, match="is not as it was published"):
        in_hub().metadata()


def test_the_command_names_a_file_that_is_no_gguf(faulty, bench):
    result = cli("qualify", "--task", bench.task({"provider": "llamacpp", "model": "page.gguf"}))
    assert result.exit_code == 2
    assert "page.gguf is not a GGUF file" in result.stderr


def test_offering_loads_no_runtime(tmp_path):
    script = (
        "import sys, thermogate, thermogate_llamacpp as plugin\n"
        "[offer] = plugin.thermogate_providers(sys.argv[1], thermogate.Options())\n"
        "offer.metadata(), offer.takes_images\n"
        "print(*sys.modules)"
    )
    command = [sys.executable, "-c", script, write_model(tmp_path / "tiny.gguf")]
    loaded = subprocess.check_output(command, text=True).split()
    assert not {"llama_cpp", "numpy"} & set(loaded)
