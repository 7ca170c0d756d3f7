"""Embeds a folder's photos with Ray Data, into Parquet files: an actor for each GPU, or else two on the CPU.

python ray_data.py MODEL FOLDER OUT
"""

import sys
from pathlib import Path
from typing import Any

import ferroclip
import numpy as np
import ray


class Embed:
    def __init__(self, name: str, device: str) -> None:
        # Ray shows an actor only its own GPU.
        self.model = ferroclip.Model(name, device=device)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        embeddings = self.model.embed_images(batch["path"], on_error=print)
        good = ~np.isnan(embeddings[:, 0])
        return {"path": batch["path"][good], "embedding": embeddings[good]}


name, folder, out = sys.argv[1:]
ray.init(ignore_reinit_error=True)
gpus = int(ray.cluster_resources().get("GPU", 0))

# Only paths go through Ray. Each actor reads its own files, so every node must see the folder.
photos = ray.data.from_items([{"path": str(path)} for path in Path(folder).resolve().rglob("*.jpg")])
photos.map_batches(
    Embed,
    fn_constructor_args=(name, "cuda" if gpus else "cpu"),
    compute=ray.data.ActorPoolStrategy(size=gpus or 2),
    num_gpus=1 if gpus else 0,
    # Many of the model's batches, so that reading overlaps with the GPU's work.
    batch_size=4096,
).write_parquet(out)
