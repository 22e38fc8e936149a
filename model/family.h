// What tells Llama, Mistral, Qwen2 and Qwen3 apart: a few switches on the one forward pass.
#pragma once

#include "base/value.h"
#include "parallel/shard_plan.h"

enum { MOST_LAYERS = 4096 };

typedef enum { FAMILY_LLAMA, FAMILY_MISTRAL, FAMILY_QWEN2, FAMILY_QWEN3 } FamilyKind;

// All zeros is a plain Llama.
typedef struct {
    FamilyKind kind;
    bool qkv_bias, output_bias, mlp_bias;
    bool head_norms;                   // an RMSNorm on each query and key head, before RoPE
    bool drops_attention;              // attention_dropout is set, which matters in training only
    int window;                        // 0 if no layer has one
    uint8_t windowed[MOST_LAYERS / 8]; // a bit for each layer
} Family;

// Reads model_type and the switches of a config.json.
bool family_from_config(const Value *root, Family *family, Error *error);

// Sets what a config.json that is silent about its KV heads or head size means in this family.
void family_default_heads(const Family *family, const Value *root, ModelShape *shape);

int family_default_context(const Family *family);
bool family_is_qwen(const Family *family);

bool family_read_windows(const Value *root, int layers, Family *family, Error *error);

// Appends the members of config.json that give these settings, with commas between them.
void family_write_config(const Family *family, int layers, Buffer *out);

// The positions that a query of this layer sees, its own included; 0 for all.
int family_window(const Family *family, int layer);

// Continues a digest with the switches that are on.
uint64_t family_digest(const Family *family, uint64_t digest);
