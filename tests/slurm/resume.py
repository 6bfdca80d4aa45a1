"""Trains on two nodes for five epochs, and waits in the third of its first attempt for Slurm's warning."""

import os
import signal
import time
from pathlib import Path

import pytorch_lightning as lightning
import torch

ATTEMPT = os.environ["ACCELBUS_ATTEMPT"]


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)

    def on_train_epoch_start(self):
        with open(f"epochs-{self.global_rank}", "a") as epochs:
            print(ATTEMPT, self.current_epoch, "of", self.trainer.world_size, file=epochs)
        if ATTEMPT == "1" and self.current_epoch == 2:
            # Only Lightning's own handler acts on the signal. This one tells the test that it has come.
            lightnings = signal.getsignal(signal.SIGUSR1)
            signal.signal(
                signal.SIGUSR1, lambda *given: (Path("warned").touch(), lightnings(*given))
            )
            self.trainer.strategy.barrier()
            Path(f"waiting-{self.global_rank}").touch()
            time.sleep(1000)

    def training_step(self, samples, _):
        return self.layer(samples.float().unsqueeze(1)).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.001)


trainer = lightning.Trainer(
    accelerator="cpu",
    devices=1,
    num_nodes=2,
    strategy="ddp",
    max_epochs=5,
    logger=False,
    enable_checkpointing=False,
    enable_progress_bar=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(range(64), batch_size=4))
