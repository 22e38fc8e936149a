// The backward pass. A weight's gradient sums over tokens, on the rank that has its rows; an
// input's gradient sums over outputs, on the rank that has its column. No rank adds another's
// partial sums.
#pragma once

#include "train/trainer.h"

typedef struct {
    float loss_scale; // one over the tokens of the whole step
    bool first_round; // of the step's microbatches
    // Unless NULL, told of each weight once this round's gradients are in its sum.
    bool (*on_gradient)(void *context, Parameter *parameter, Error *error);
    void *context;
} Round;

// Collective. After trainer_forward: scores the microbatch and adds to every weight's gradient. A
// rank whose microbatch is empty adds zeros.
bool trainer_backward(Trainer *trainer, Round round, Error *error);
