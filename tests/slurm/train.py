"""Trains for one epoch with a process for each of the job's cards, and records each rank's samples."""

import os

import pytorch_lightning as lightning
import torch


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def training_step(self, samples, _):
        with open(f"seen-{os.environ['ACCELBUS_JOB_ID']}-{self.global_rank}", "a") as seen:
            seen.writelines(f"{sample}\n" for sample in samples.tolist())
        return self.layer(samples.float().unsqueeze(1)).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


# The cards are simulated, so each process computes on the CPU.
trainer = lightning.Trainer(
    accelerator="cpu",
    devices=int(os.environ["SLURM_GPUS_ON_NODE"]),
    strategy="ddp",
    max_epochs=1,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(range(64), batch_size=4))
