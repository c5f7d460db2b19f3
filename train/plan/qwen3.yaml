# The sizes in these models' config.json, so that the recipes can be planned with no network.
Qwen/Qwen3-0.6B: {<<: &qwen3 {model_type: qwen3, vocab_size: 151936, head_dim: 128, num_key_value_heads: 8, max_position_embeddings: 40960}, num_hidden_layers: 28, hidden_size: 1024, intermediate_size: 3072, num_attention_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3-1.7B: {<<: *qwen3, num_hidden_layers: 28, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3-4B: {<<: *qwen3, num_hidden_layers: 36, hidden_size: 2560, intermediate_size: 9728, num_attention_heads: 32, tie_word_embeddings: true}
Qwen/Qwen3-8B: {<<: *qwen3, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288, num_attention_heads: 32}
Qwen/Qwen3-14B: {<<: *qwen3, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 17408, num_attention_heads: 40}
Qwen/Qwen3-32B: {<<: *qwen3, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 25600, num_attention_heads: 64}
Qwen/Qwen3-30B-A3B: {<<: *qwen3, model_type: qwen3_moe, num_hidden_layers: 48, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 32, num_key_value_heads: 4, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768}
