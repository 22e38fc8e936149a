// Saves the trainer's state as a Hugging Face folder, and reads it back on any layout. Each rank
// writes its own rows, and the bytes do not depend on who wrote them.
#pragma once

#include "model/tokenizer_files.h"
#include "train/checkpoint_folder.h"
#include "train/state_rows.h"

typedef struct {
    Commit commit;
    Manifest manifest; // all but its files; it says whether the optimizer's state is saved too
    Format format;     // of the weights
    const TokenizerFiles *tokenizer;
} SaveRequest;

// Collective. On failure nothing that was saved before is changed.
bool checkpoint_save(const Parameters *parameters, const RowReader *reader, SaveRequest request,
                     Error *error);

// Collective. Checks and loads the optimizer's state from the checkpoint that `source` has open.
bool checkpoint_load_optimizer(Parameters *parameters, const ModelSource *source, Error *error);
