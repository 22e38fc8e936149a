// The tests, by file. Each takes the Backend as its state. Those that "follow" are run with
// tensor-core rules.
#pragma once

// matrices.c
void pack_and_embed_conform(void **state);
void matmul_conforms_at_every_edge(void **state);
void matmul_conforms_on_large_shapes(void **state);
void matmul_conforms_in_every_variant(void **state);
void matmul_swiglu_conforms(void **state);
void matmul_follows(void **state);

// elementwise.c
void fill_normal_conforms(void **state);
void add_norm_conforms(void **state);
void swiglu_conforms(void **state);
void select_rows_conforms(void **state);

// attention.c
void attention_conforms_for_every_head_layout(void **state);
void attention_conforms_for_every_batch(void **state);
void attention_hides_later_positions(void **state);
void attention_conforms_with_a_window(void **state);
void attention_conforms_in_decoding(void **state);
void attention_conforms_in_a_clean_cache(void **state);
void norm_heads_conforms(void **state);
void attention_follows(void **state);

// sample.c
void sample_conforms(void **state);

// training_attention.c
void attention_backward_conforms_for_every_head_layout(void **state);
void attention_backward_conforms_for_every_length(void **state);
void attention_backward_conforms_with_a_window(void **state);
void attention_backward_follows(void **state);
void fold_heads_conforms(void **state);

// training_matrices.c
void pack_transposed_conforms(void **state);
void weight_gradient_conforms_at_every_edge(void **state);
void weight_gradient_conforms_on_large_shapes(void **state);
void weight_gradient_follows(void **state);
void embed_backward_conforms(void **state);

// training_rows.c
void norm_backward_conforms(void **state);
void swiglu_backward_conforms(void **state);
void cross_entropy_conforms(void **state);
void add_conforms(void **state);
void round_conforms(void **state);
void ordered_sums_conform(void **state);
void adam_conforms(void **state);

// float8.c
void float8_casts_conform(void **state);
void matmul_float8_conforms(void **state);
