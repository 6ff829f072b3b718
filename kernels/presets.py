"""The named model shapes that streams choose from."""

from colonnade.kernels.shape import ModelShape

PRESETS: dict[str, ModelShape] = {
    "compact": ModelShape(
        columns=1024,
        segments_per_column=7,
        synapses_per_segment=16,
        group_columns=64,
        active_per_group=1,
        activation_threshold=4,
        matching_threshold=3,
        growth_target=8,
    ),
    "default": ModelShape(),
    "classic": ModelShape(
        cells_per_column=32,
        segments_per_column=128,
        inhibition="global",
        potential_percent=80,
        pooler_learning=True,
    ),
    "wide": ModelShape(columns=262_144, cells_per_column=32),
    "small": ModelShape(
        columns=512,
        segments_per_column=4,
        synapses_per_segment=16,
        group_columns=32,
        active_per_group=1,
        potential_percent=8,
        activation_threshold=4,
        matching_threshold=3,
        growth_target=6,
    ),
}
