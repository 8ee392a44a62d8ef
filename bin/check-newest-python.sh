#!/usr/bin/env bash
# Makes the light install on the newest Python for which its dependencies have wheels, checks its
# size, and serves an MP3's transcript. Then it adds the newest PyAV, and reads every audio format.
# The Pythons come from conda-forge if there is a conda, else from PATH and pyenv.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

has_dependencies() {
  rm -rf user
  "$1" -m venv user
  user/bin/python - "$root/light/pyproject.toml" >requirements.txt <<'END'
import sys, tomllib

with open(sys.argv[1], "rb") as file:
    print(*tomllib.load(file)["project"]["dependencies"], sep="\n")
END
  user/bin/pip install --quiet --only-binary :all: -r requirements.txt &&
    user/bin/pip download --quiet --only-binary :all: --dest wheels av
}

from_conda() {
  local wanted=python
  until "$1" create --yes --quiet --prefix "$work/python" --override-channels \
    --channel conda-forge "$wanted" >/dev/null && has_dependencies python/bin/python; do
    wanted=$(python/bin/python -c 'import sys; print("python>=3.11,<3.%d" % sys.version_info[1])')
    rm -rf python
  done
}

from_this_machine() {
  local python
  for python in $(compgen -c python3) "${PYENV_ROOT:-$HOME/.pyenv}"/versions/*/bin/python; do
    [[ $python =~ python[0-9.]*$ ]] || continue
    "$python" -c 'import sys, tomllib; print(sys.hexversion, sys.executable)' 2>/dev/null || true
  done | sort --reverse --numeric-sort --unique >pythons.txt
  while read -r _ python; do
    if has_dependencies "$python"; then return; fi
  done <pythons.txt
  return 1
}

if conda=$(command -v micromamba || command -v mamba || command -v conda); then
  from_conda "$conda"
else
  from_this_machine
fi
PATH=$work/user/bin:$PATH
pip install --quiet -C build-dir="$work/build" "$root/light"
megabytes=$(du -s --block-size MB user | grep -o '^[0-9]*')
echo "The light install takes $megabytes MB."
((megabytes < 250))

# Away from the checkout, so that the tests import the installed package.
cp -r "$root/tests" "$root/data" "$root/pyproject.toml" .
pip install --quiet --no-compile hypothesis pytest
LIGHT_INSTALL=1 pytest --quiet tests/test_light_install.py
pip install --quiet --no-compile av
python -c 'import av, platform; print("Python", platform.python_version(), "PyAV", av.__version__)'
pytest --quiet -W error::DeprecationWarning tests/audio tests/test_without_torch.py
