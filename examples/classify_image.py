"""Name what a picture shows, with ResNet-50 from PyTorch. It needs torch, transformers and pillow."""

import argparse

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import ResNetForImageClassification

from targets import vulkan

CHECKPOINT = "microsoft/resnet-50"
_MEAN, _DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def pixels_of(path: str) -> np.ndarray:
    """The middle of the picture, scaled as ImageNet's were in training."""
    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (256, 256)).crop((16, 16, 240, 240))
    return ((np.asarray(square) / 255 - _MEAN) / _DEVIATION).transpose(2, 0, 1)[None].astype(np.float32)


def classify(path: str) -> dict[str, float]:
    """The five likeliest labels."""
    pixels = pixels_of(path)
    network = ResNetForImageClassification.from_pretrained(CHECKPOINT).eval()
    model = vulkan.compile(torch.export.export(network, (torch.from_numpy(pixels),)))

    logits = model(pixels)[0]
    powers = np.exp(logits - logits.max())
    return {network.config.id2label[i]: float(powers[i] / powers.sum()) for i in np.argsort(-logits)[:5]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.classify_image", description=__doc__)
    parser.add_argument("picture")
    for label, probability in classify(parser.parse_args().picture).items():
        print(f"{probability:6.1%}  {label}")
