#!/usr/bin/env bash
# Installs into a new environment outside the checkout, as a user would, and there imports MP3 clips,
# trains, builds a scorer, exports, and transcribes an M4A file. PYTHON picks the interpreter.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

source=${1:-}
if [[ ! $source =~ ^(wheel|sdist|git)$ ]]; then
  echo "usage: $0 wheel|sdist|git [REQUIREMENT...]" >&2
  echo "  git installs the last commit. A REQUIREMENT, such as a CPU-only torch, goes in first." >&2
  exit 2
fi
shift

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export DEEPSPEECH_PT_CACHE=$work/cache
"${PYTHON:-python3}" -m venv builder
"${PYTHON:-python3}" -m venv user
PATH=$work/user/bin:$PATH

if [[ $source == git ]]; then
  package="git+file://$root"
else
  builder/bin/pip install --quiet build
  builder/bin/python -m build --sdist --outdir dist "$root" >/dev/null
  package=$(echo dist/*.tar.gz)
  if [[ $source == wheel ]]; then # made from the sdist, which proves that complete too
    builder/bin/pip wheel --quiet --no-deps --wheel-dir dist "$package"
    package=$(echo dist/*.whl)
  fi
fi
[[ $# -eq 0 ]] || pip install --quiet --no-compile "$@"
pip install --quiet --no-compile "$package"
python -c 'import platform, numpy, torch
print("Python", platform.python_version(), "NumPy", numpy.__version__, "torch", torch.__version__)'

demo=$root/data/demo
python - "$demo" <<'END'
import csv, pathlib, sys

import av, soundfile


def encode(source, target, codec):
    samples, rate = soundfile.read(source, dtype="float32")
    with av.open(target, "w") as output:
        stream = output.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        output.mux([*stream.encode(frame), *stream.encode(None)])


demo, clips = pathlib.Path(sys.argv[1]), pathlib.Path("clips")
clips.mkdir()
for number, row in enumerate(csv.DictReader((demo / "train.csv").read_text().splitlines())):
    encode(demo / row["wav_filename"], clips / f"{number}.mp3", "libmp3lame")
    (clips / f"{number}.txt").write_text(row["transcript"])
encode(demo / row["wav_filename"], "last.m4a", "aac")
pathlib.Path("said.txt").write_text(row["transcript"])
END
ds-import folder clips --output_dir corpus
ds-train --train_files corpus/train.csv --n_hidden 128 --epochs 10 --train_batch_size 4 \
  --checkpoint_dir checkpoints --log_level 1
ds-scorer build --input_txt corpus/train.csv --checkpoint_dir checkpoints --package lm.scorer
ds-export --checkpoint_dir checkpoints --export_dir export --export_format onnx,pbmm,tflite
said=$(<said.txt)
heard=$(ds-transcribe --model export/output_graph.onnx --scorer lm.scorer --audio last.m4a)
printf 'Said:  %s\nHeard: %s\n' "$said" "$heard"
python -c 'import sys; from rapidfuzz.distance import Levenshtein
sys.exit(Levenshtein.normalized_distance(*sys.argv[1:]) > 0.5)' "$said" "$heard"
echo "The $source works."
