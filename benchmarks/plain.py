"""The plain transformers script that the engine is measured against."""

from collections.abc import Callable
from pathlib import Path

import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor, logging

from support import SMALL
from thermogate_transformers.offer import fastest_dtype

PROMPT = "Describe this image in great detail."


def plain_script(token_cap: int) -> Callable[[Path, bool], int]:
    logging.disable_progress_bar()
    processor = AutoProcessor.from_pretrained(SMALL, local_files_only=True)
    model = AutoModelForImageTextToText.from_pretrained(
        SMALL, dtype=getattr(torch, fastest_dtype()), local_files_only=True
    )

    def describe(file: Path, split: bool) -> int:
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": PROMPT}]}
        chat = processor.apply_chat_template([turn], add_generation_prompt=True)
        image = Image.open(file)
        inputs = processor(text=chat, images=[image], return_tensors="pt", do_image_splitting=split)
        with torch.inference_mode():
            output = model.generate(**inputs, max_new_tokens=token_cap, do_sample=False)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        processor.decode(tokens, skip_special_tokens=True)
        return len(tokens)

    return describe
