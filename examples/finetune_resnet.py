"""Fine-tune a pretrained ResNet-18 on a directory of images, and export it. Needs huggingface_hub and onnx."""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from onnx.reference import ReferenceEvaluator

import autograd_core as ag
import nn
from nn.vision import datasets, transforms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("directory", help="has a subdirectory of images for each class")
parser.add_argument("--output", default="resnet.onnx")
parser.add_argument("--size", type=int, default=224, help="the images are resized and cropped to this size")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()
ag.manual_seed(0)

normalize = transforms.Normalize(mean=[0.485, 0.456, 0.406], std=[0.229, 0.224, 0.225])  # ImageNet's statistics
steps = [transforms.Resize(options.size), transforms.CenterCrop(options.size), transforms.ToTensor(), normalize]
images = datasets.ImageFolder(options.directory, transforms.Compose(steps))
train, test = nn.data.random_split(images, [0.8, 0.2])

model = nn.ResNet18()
model.load_state_dict(nn.load(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
model.requires_grad_(False)  # only the last stage and a new output layer are trained
model.layer4.requires_grad_(True)
model.fc = nn.Linear(512, len(images.classes))
groups = [{"params": model.layer4.parameters(), "lr": 1e-3}, {"params": model.fc.parameters(), "lr": 3e-3}]
nn.fit(model, train, optimizer=nn.optim.AdamW(groups), epochs=options.epochs, batch_size=32)
print(f"test error: {1 - nn.evaluate(model, test).accuracy:.3f}")

batch, _ = next(iter(nn.DataLoader(test, batch_size=2)))
nn.export_onnx(model, batch[:1], options.output)
(logits,) = ReferenceEvaluator(options.output).run(None, {"input": batch.numpy()})
print(f"largest difference in ONNX: {np.abs(logits - model(batch).numpy()).max():.1e}")
