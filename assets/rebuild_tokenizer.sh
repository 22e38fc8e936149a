#!/bin/sh
# Trains tokenizer.model on the built-in corpus. With spm_train 0.1.97 (Debian 12's sentencepiece
# package) the bytes are those in the repository.
# Usage: assets/rebuild_tokenizer.sh [CONFIGURED_BUILD_FOLDER]
set -eu
assets=$(cd "$(dirname "$0")" && pwd)
build=$(cd "${1:-$assets/../build}" && pwd)
cmake --build "$build" --target print_corpus

# The model records the names of its input and output, so they must be relative.
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"
"$build/bin/print_corpus" 20000 >stories.txt
spm_train --input=stories.txt --model_prefix=tokenizer --model_type=bpe --vocab_size=1024 \
    --byte_fallback=true --character_coverage=1 --normalization_rule_name=identity \
    --remove_extra_whitespaces=false --unk_id=0 --bos_id=1 --eos_id=2 --num_threads=1 \
    --minloglevel=1
cp tokenizer.model "$assets/tokenizer.model"
