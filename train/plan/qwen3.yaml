# The sizes in these models' config.json, so that the recipes can be planned with no network.
Qwen/Qwen3-0.6B: {<<: &qwen3 {model_type: qwen3, vocab_size: 151936, head_dim: 128, num_key_value_heads: 8, max_position_embeddings: 40960}, num_hidden_layers: 28, hidden_size: 1024, intermediate_size: 3072, num_attention_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3-1.7B: {<<: *qwen3, num_hidden_layers: 28, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3-4B: {<<: *qwen3, num_hidden_layers: 36, hidden_size: 2560, intermediate_size: 9728, num_attention_heads: 32, tie_word_embeddings: true}
Qwen/Qwen3-8B: {<<: *qwen3, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288, num_attention_heads: 32}
Qwen/Qwen3-14B: {<<: *qwen3, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 17408, num_attention_heads: 40}
Qwen/Qwen3-32B: {<<: *qwen3, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 25600, num_attention_heads: 64}
Qwen/Qwen3-30B-A3B: &30b {<<: *qwen3, model_type: qwen3_moe, num_hidden_layers: 48, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 32, num_key_value_heads: 4, num_experts: 128, num_experts_per_tok: 8, moe_intermediate_size: 768}
Qwen/Qwen3.5-0.8B: {<<: &qwen3_5 {model_type: qwen3_5_text, multimodal: true, vocab_size: 248320, head_dim: 256, max_position_embeddings: 262144, linear_num_key_heads: 16, linear_key_head_dim: 128, linear_value_head_dim: 128, linear_conv_kernel_dim: 4}, num_hidden_layers: 24, hidden_size: 1024, intermediate_size: 3584, num_attention_heads: 8, num_key_value_heads: 2, linear_num_value_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3.5-2B: {<<: *qwen3_5, num_hidden_layers: 24, hidden_size: 2048, intermediate_size: 6144, num_attention_heads: 8, num_key_value_heads: 2, linear_num_value_heads: 16, tie_word_embeddings: true}
Qwen/Qwen3.5-4B: {<<: *qwen3_5, num_hidden_layers: 32, hidden_size: 2560, intermediate_size: 9216, num_attention_heads: 16, num_key_value_heads: 4, linear_num_value_heads: 32, tie_word_embeddings: true}
Qwen/Qwen3.5-9B: {<<: *qwen3_5, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 12288, num_attention_heads: 16, num_key_value_heads: 4, linear_num_value_heads: 32}
Qwen/Qwen3.5-27B: &27b {<<: *qwen3_5, num_hidden_layers: 64, hidden_size: 5120, intermediate_size: 17408, num_attention_heads: 24, num_key_value_heads: 4, linear_num_value_heads: 48}
Qwen/Qwen3.5-35B-A3B: &35b {<<: *qwen3_5, model_type: qwen3_5_moe_text, num_hidden_layers: 40, hidden_size: 2048, num_attention_heads: 16, num_key_value_heads: 2, linear_num_value_heads: 32, num_experts: 256, num_experts_per_tok: 8, moe_intermediate_size: 512, shared_expert_intermediate_size: 512}
Qwen/Qwen3.6-27B: *27b
Qwen/Qwen3.6-35B-A3B: *35b
Qwen/Qwen3-30B-A3B-Instruct-2507: {<<: *30b, max_position_embeddings: 262144}
HuggingFaceTB/SmolLM2-135M-Instruct: {model_type: llama, vocab_size: 49152, max_position_embeddings: 8192, num_hidden_layers: 30, hidden_size: 576, intermediate_size: 1536, num_attention_heads: 9, num_key_value_heads: 3, tie_word_embeddings: true}
