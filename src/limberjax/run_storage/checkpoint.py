"""A run's state on disk, from which it resumes.

Each block is written once, to a file of its own. Then `checkpoint.npz`, which counts the blocks and
holds the rest of the state, is replaced in one step. So whenever a run is killed, that file and
the blocks it counts are complete and consistent.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from limberjax.errors import InputError
from limberjax.inference.archive import Arrays, deserialize_arrays, serialize_arrays
from limberjax.inference.chains import Block, Phase, SamplerState
from limberjax.inference.compiled_sampler import Draws
from limberjax.inference.mixture import Mixture
from limberjax.inference.sampler import SamplerOptions
from limberjax.inference.transport import PriorMap, Transport
from limberjax.run_storage.formats import RUN_FORMAT, check_version
from limberjax.run_storage.output_directory import wrap_write_errors, write_atomically
from limberjax.run_storage.provenance import diff_fingerprints, get_package_versions

_RESTART_ADVICE = "Choose another directory, or pass --overwrite to start again."
_VERSION_1_KEYS = {
    "caution": "target_acceptance_index",
    "review": "next_convergence_check",
    "duration": "trajectory_length",
}
_VERSION_1_PHASES: dict[str, Phase] = {
    "fitting": "transport_adaptation",
    "settling": "step_size_adaptation",
}


class Checkpoint:
    """The checkpoint in `directory`, for a run whose fingerprint is `inputs`."""

    def __init__(self, directory: Path, inputs: dict[str, Any]) -> None:
        self.directory, self.inputs = directory, inputs
        self.path = directory / "checkpoint.npz"
        self.first_versions = get_package_versions()
        self._block_directory = directory / "checkpoint_blocks"

    def save(self, chains: SamplerState) -> None:
        """Record a new run, or the state after its newest block."""
        if chains.blocks:
            block = chains.blocks[-1]
            arrays = {"phase": block.phase, "stage": block.stage} | block.draws._asdict()
            with wrap_write_errors(self._block_directory):
                self._block_directory.mkdir(exist_ok=True)
            write_atomically(self._get_block_path(len(chains.blocks)), serialize_arrays(arrays))
        state = {field.name: getattr(chains, field.name) for field in fields(chains)}
        arrays = {"positions": state.pop("positions")} | state.pop("mixture").arrays
        record = {
            "format_version": RUN_FORMAT,
            "versions": self.first_versions,
            "inputs": self.inputs,
            "state": state | {"blocks": len(chains.blocks)},
        }
        write_atomically(
            self.path, serialize_arrays(arrays | {"record": json.dumps(record).encode()})
        )
        if not chains.blocks:
            for replaced in self._block_directory.glob("*.npz"):
                with wrap_write_errors(replaced):
                    replaced.unlink()

    def load(self, options: SamplerOptions, prior_map: PriorMap) -> SamplerState:
        """Load the saved run, or raise if its inputs or options differ from the requested ones."""
        with _wrap_checkpoint_errors(self.path):
            arrays = deserialize_arrays(self.path.read_bytes())
            record = json.loads(arrays.pop("record").item())
            check_version(record, self.path, RUN_FORMAT)
            state, positions = record["state"], arrays.pop("positions")
        saved = {"seed": state["seed"], "sampler": state["sampler"], "chains": len(positions)}
        changes = diff_fingerprints(record["inputs"], self.inputs) + [
            f"--{option} was {value} and is {getattr(options, option)}"
            for option, value in saved.items()
            if getattr(options, option) not in (value, None)
        ]
        if changes:
            listed = "; ".join(changes[:5]) + ("; and more" if changes[5:] else "")
            raise InputError(f"{self.directory} holds a different run: {listed}. {_RESTART_ADVICE}")
        self.first_versions = record["versions"]
        state["blocks"] = [self._load_block(number + 1) for number in range(state["blocks"])]
        with _wrap_checkpoint_errors(self.path):
            if record["format_version"] == 1:
                state = {_VERSION_1_KEYS.get(key, key): value for key, value in state.items()}
                phase = _VERSION_1_PHASES.get(state["phase"], state["phase"])
                state |= {"phase": phase, "mode_labels": [0]}
                mixture = _convert_version_1_transport(prior_map, arrays)
            else:
                mixture = Mixture.from_arrays(prior_map, arrays)
            return SamplerState(positions=positions, mixture=mixture, **state)

    def read_record(self) -> dict[str, Any]:
        """Read the stored `inputs`, `versions` and `state`, without comparing them with ours."""
        with _wrap_checkpoint_errors(self.path):
            record = dict(json.loads(deserialize_arrays(self.path.read_bytes())["record"].item()))
            check_version(record, self.path, RUN_FORMAT)
        return record

    def read_progress(self) -> tuple[dict[str, Any], list[Block]]:
        """Read the stored record and its blocks."""
        record = self.read_record()
        return record, [self._load_block(number + 1) for number in range(record["state"]["blocks"])]

    def _load_block(self, number: int) -> Block:
        path = self._get_block_path(number)
        with _wrap_checkpoint_errors(path):
            arrays = deserialize_arrays(path.read_bytes())
            phase = arrays.pop("phase").item()
            return Block(
                _VERSION_1_PHASES.get(phase, phase), int(arrays.pop("stage")), Draws(**arrays)
            )

    def _get_block_path(self, number: int) -> Path:
        return self._block_directory / f"{number:06}.npz"


def _convert_version_1_transport(prior_map: PriorMap, arrays: Arrays) -> Mixture:
    """Convert format version 1, which stores one transport under other keys."""
    transport = replace(
        Transport.from_normal(prior_map, arrays["centre"], arrays["linear"]),
        conditioning_offset=arrays["anchor"],
        conditioning_projector=arrays["loose"],
        feature_mean=arrays["typical"][0],
        feature_sd=arrays["typical"][1],
        coupling_weights=arrays["shear"],
        coupled_level_count=arrays["moved_levels"],
    )
    return Mixture.from_components([transport])


@contextmanager
def _wrap_checkpoint_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"Cannot resume from {path} ({error}). {_RESTART_ADVICE}") from None
