"""Training one bundled model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from edgeser_training.bundle.split import create_bundle_split
from edgeser_training.cache.run_directory import RunDirectory
from edgeser_training.data.manifest import Manifest
from edgeser_training.experiments.recipe import load_recipe

# Selected on the dev set. The search's own folds would overfit the training corpora.
HANDCRAFTED_OVERRIDES = (
    "balance=true",
    "copies=1",
    "search.gamma=[0.2]",
    "search.ridge=[3.0]",
    "sources.corpora={emozionalmente=0.3, emodb=0.1, banglaser=0.1}",
    'sources.neutral={"common-voice/train"=0.04, "librispeech/train"=0.03, "digits/train"=0.005}',
    "licence='Apache-2.0; the model card credits the data'",
)


def build_model(
    name: str,
    data_root: Path,
    run: RunDirectory,
    output_directory: Path,
    overrides: Sequence[str] = (),
) -> None:
    split = create_bundle_split(data_root)
    if name in ("hcs", "hcw"):
        # This family would train on its dev set.
        held_out = Manifest(split.test.labels, split.dev.clips + split.test.clips)
        split = replace(split, dev=split.dev.subset(()), test=held_out)
        overrides = [*HANDCRAFTED_OVERRIDES, *overrides]
    path = output_directory / f"{name}.onnx"
    load_recipe(name, [f"sources.root={data_root}", *overrides]).train_model(split, run).export(
        path
    )
    print(f"Wrote {path} ({path.stat().st_size:,} bytes).")
