"""What is fuzzed. A target makes valid samples in a folder, and says how to edit and read each.

Reading goes on to use the result, because damage that a parser lets through shows only later.
"""

from tests.fuzzing import data_targets, model_targets, scorer_targets

TARGETS = {
    "scorer": scorer_targets.packages,
    "arpa": scorer_targets.arpa_files,
    "bundle": model_targets.bundles,
    "pb": model_targets.pb_files,
    "pbmm": model_targets.pbmm_files,
    "tflite": model_targets.tflite_files,
    "checkpoint": model_targets.checkpoints,
    "sdb": data_targets.sample_databases,
    "manifest": data_targets.manifests,
    "audio": data_targets.recordings,
    "alphabet": data_targets.alphabets,
    "replacements": data_targets.replacements,
    "augment": data_targets.augmentations,
}
