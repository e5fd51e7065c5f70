"""Everything that `scripts/bench` loads."""

from dataclasses import replace

from benchmark.datasets import EVENTS, LINEITEM, ORDERS, Codec, Format
from benchmark.shapes import SHAPES

GROUPS = {
    "text": (LINEITEM, EVENTS, ORDERS),
    "binary": (
        replace(LINEITEM, format=Format.PARQUET, may_adopt=False),
        *(replace(LINEITEM, format=to) for to in (Format.PARQUET, Format.AVRO, Format.ORC)),
    ),
    "compressed": tuple(
        replace(LINEITEM, codec=codec, parts=parts) for codec in (Codec.GZIP, Codec.ZSTD) for parts in (1, 32)
    ),
    "shapes": SHAPES,
}
DATASETS = {dataset.title: dataset for group in GROUPS.values() for dataset in group}
