"""A Lightning trainer that fits, validates and resumes a classifier of digits: RESULT.npz."""

import sys

import lightning
import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import Accuracy


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        features = nn.Conv2d(1, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
        self.layers = nn.Sequential(*features, nn.Flatten(), nn.Linear(72, 10))
        self.accuracy = Accuracy("multiclass", num_classes=10)

    def training_step(self, batch):
        loss = nn.functional.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch):
        self.accuracy(self.layers(batch[0]), batch[1])
        self.log("accuracy", self.accuracy)

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]


lightning.seed_everything(0)
digits = load_digits()
images, labels = torch.tensor(digits.images[:256, None] / 16).float(), digits.target[:256]
loader = DataLoader(TensorDataset(images, torch.tensor(labels)), 32)
for epochs, checkpoint in ((1, None), (2, "first.ckpt")):
    trainer = lightning.Trainer(max_epochs=epochs, gradient_clip_val=1.0, logger=False, devices=1)
    trainer.fit(model := Classifier(), loader, loader, ckpt_path=checkpoint)
    trainer.save_checkpoint("first.ckpt")
metrics = {name: value.cpu() for name, value in trainer.callback_metrics.items()}
np.savez(sys.argv[1], **metrics, **model.state_dict())
