// score --trainer: the trainer computes the rows, from f32 master weights and as whole sequences,
// and the engine only keeps the books. Both functions are collective.
#pragma once

#include "generate/engine.h"
#include "train/trainer.h"

bool score_trainer_prepare(Arena *arena, Engine *engine, Trainer **trainer, Error *error);
bool score_trainer_run(Engine *engine, Trainer *trainer, Listener listener, Error *error);
