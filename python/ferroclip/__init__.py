"""CLIP and SigLIP inference on GPU kernels written in Rust.

model = ferroclip.Model("google/siglip-base-patch16-224")
cosines = model.embed_images(["cat.jpg"]) @ model.embed_texts(["a cat", "a dog"]).T
"""

from ._inputs import Image
from ._jobs import InputError
from ._model import Model, Score
from ._native import DEFAULT_MODEL, VERSION, Error
from ._store import Hit, Metadata, Store

__version__ = VERSION
__all__ = ["DEFAULT_MODEL", "Error", "Hit", "Image", "InputError", "Metadata", "Model", "Score", "Store"]
