"""The settings of format 1, which the cache keys of searches contain even at their defaults."""

FORMAT_1_SETTINGS = frozenset(
    (
        *("model", "dataset", "data_dir", "label_column", "ignore_columns", "image_size"),
        *("classes", "train_size", "train_share", "validation_share", "epochs", "batch_size"),
        *("lr", "schedule", "weight_decay", "label_smoothing", "shift", "rotate", "zoom", "flip"),
        *("clip_norm", "seed", "device", "backend", "target", "shots", "keep", "simam", "encoder"),
        *("head", "channels", "dropout", "window", "stride", "padding", "filters", "qubits"),
        *("layers", "ansatz", "reupload", "features", "circuit", "control"),
        *("controller", "trials", "gate_cost"),
    )
)
