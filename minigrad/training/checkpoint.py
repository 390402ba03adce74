"""The checkpoint file format: a run's state in one safetensors file. See docs/checkpoints.md."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from .. import serialization
from ..autodiff import Tensor

VERSION = 2

# The keys of version 1 that version 2 has renamed, at any depth.
_RENAMED_KEYS = {
    "outside": "extra_parameters",
    "switched": "attribute_overrides",
    "patience": "early_stopping",
    "progress": "early_stopping",
    "to_beat": "threshold",
    "waited": "bad_evaluation_count",
    "seen": "last_epoch",
    "setup": "config",
    "training rows": "training_row_count",
    "validation rows": "validation_row_count",
    "batch size": "batch_size",
    "recorded quantities": "record",
    "epoch_sizes": "epoch_batch_sizes",
    "run": "history_scalars",
    "work": "derivative_evaluation_count",
}


def write_checkpoint(path: serialization.FilePath, state: dict[str, Any]) -> None:
    """Write the arrays of `state` under their key paths, and the rest as JSON in the metadata."""
    arrays: dict[str, np.ndarray] = {}

    def encode_value(value: Any, key_path: str) -> Any:
        if isinstance(value, np.ndarray | Tensor):
            arrays[key_path] = value.array if isinstance(value, Tensor) else value
            return {"$tensor" if isinstance(value, Tensor) else "$array": key_path}
        if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
            return {k: encode_value(v, f"{key_path}/{k}".lstrip("/")) for k, v in value.items()}
        if isinstance(value, list | tuple):
            items = [encode_value(item, f"{key_path}/{i}") for i, item in enumerate(value)]
            return items if isinstance(value, list) else {"$tuple": items}
        if value is None or isinstance(value, bool | int | float | str | np.generic):
            return value.item() if isinstance(value, np.generic) else value
        raise TypeError(
            f"a checkpoint stores arrays, numbers and strings, but {key_path} is {value!r}"
        )

    text = json.dumps(encode_value(state, ""))
    metadata = {"format": serialization.CHECKPOINT_FORMAT, "version": str(VERSION), "state": text}
    serialization.write_arrays(path, arrays, metadata)


def read_checkpoint(path: serialization.FilePath) -> dict[str, Any]:
    """Return the state in `path`, with the keys of the current format version.

    Raises:
        ValueError: The file is not a checkpoint, is corrupt, or has a later version.
    """
    arrays, metadata = serialization.read_arrays(path)
    if metadata.get("format") != serialization.CHECKPOINT_FORMAT:
        raise ValueError(f"{path} is not a checkpoint. Read plain weights with mg.load.")
    if (version := metadata.get("version")) not in ("1", str(VERSION)):
        raise ValueError(
            f"{path} has format version {version}, and this release of minigrad reads versions "
            f"up to {VERSION}. Upgrade minigrad."
        )

    def decode_object(value: dict[str, Any]) -> Any:
        if "$array" in value:
            return arrays[value["$array"]]
        if "$tensor" in value:
            return Tensor(arrays[value["$tensor"]])
        return tuple(value["$tuple"]) if "$tuple" in value else value

    try:
        state = json.loads(metadata["state"], object_hook=decode_object)
        return _migrate_version_1(state) if version == "1" else state
    except (KeyError, ValueError) as error:
        raise ValueError(f"the checkpoint {path} is corrupt: {error!r}") from None


def rename_version_1_keys(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with the current names for its top-level keys."""
    return {_RENAMED_KEYS.get(key, key): value for key, value in state.items()}


def _migrate_version_1(state: dict[str, Any]) -> dict[str, Any]:
    """Optimizers and callbacks migrate their own state, in `load_state_dict`."""
    state = rename_version_1_keys(state)
    nested = {
        k: state[k] and rename_version_1_keys(state[k])
        for k in ("best", "early_stopping", "config")
    }
    return (
        state | nested | {"divergence": None, "replaced_schedules": [], "has_version_1_split": True}
    )
