// Rotary position embedding: its settings and its table.
#pragma once

#include "base/value.h"

typedef enum { ROPE_DEFAULT, ROPE_LINEAR, ROPE_LLAMA3, ROPE_YARN } RopeKind;

// Fields that the kind does not use are zero.
typedef struct {
    RopeKind kind;
    double theta, factor, low_frequency_factor, high_frequency_factor;
    int original_context;
    // YaRN leaves alone the pairs that turn `fast_turns` times in the original context, and slows
    // down fully those that turn `slow_turns` times.
    double fast_turns, slow_turns;
    double magnitude; // of the sines and cosines
    bool truncates;   // the ramp between those pairs ends at whole ones
} Rope;

// Reads a config.json in the spelling of transformers 4 or 5.
bool rope_from_config(const Value *config, int context, Rope *rope, Error *error);

// Appends the members of config.json that give these settings, each after a comma.
void rope_write_config(Rope rope, Buffer *out);

// For each position, head_size / 2 cosines and then as many sines.
void rope_fill_table(Rope rope, int head_size, int positions, float *table);
