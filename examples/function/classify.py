"""A timm classifier as a mode. Needs `pip install timm`; task.toml says how to run it."""

import timm
import torch


def load(name, top=3):
    model = timm.create_model(name, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    labels = timm.data.ImageNetInfo()

    @torch.inference_mode()
    def classify(image):
        best = model(prepare(image).unsqueeze(0))[0].softmax(0).topk(top)
        return [
            {"label": labels.index_to_description(index), "score": round(score, 3)}
            for score, index in zip(best.values.tolist(), best.indices.tolist(), strict=True)
        ]

    return classify
