"""Writes traces as another program would. As a script, it is a `run` step that writes one."""

import json
import os
import sys
from pathlib import Path

WORDS = ["Once", " upon", " a", " time", " there", " was", " a", " fox"]


def story(sequences=1):
    """The records of a short generation, in causal order."""
    return [
        {"seq": seq, "step": step, "name": name} | content
        for step, word in enumerate(WORDS)
        for seq in range(sequences)
        for name, content in [
            ("residual", {"digest": f"r{seq}-{step}"}),
            ("logits", {"digest": f"l{seq}-{step}"}),
            ("token", {"value": 100 + step, "text": word}),
        ]
    ]


def changed(records, step, name, seq=0, **content):
    key = (seq, step, name)
    return [r | content if (r["seq"], r["step"], r["name"]) == key else r for r in records]


def write_trace(folder, records_by_rank):
    folder.mkdir(exist_ok=True)
    for rank, records in enumerate(records_by_rank):
        header = {"format": 1, "rank": rank, "world_size": len(records_by_rank)}
        lines = [json.dumps(line) + "\n" for line in [header, *records, {"end": True}]]
        (folder / f"rank-{rank}.jsonl").write_text("".join(lines))
    return folder


if __name__ == "__main__":
    # One word for each rank: its token at step 3.
    by_rank = [changed(story(), 3, "token", value=word, text=word) for word in sys.argv[1:]]
    write_trace(Path(os.environ["LOCKSTEP_TRACE"]), by_rank)
