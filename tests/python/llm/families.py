"""A small model of each family, with the settings that set it apart."""

from tiny_models import VOCAB

SIZES = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "pad_token_id": None,
}
WINDOW = {"sliding_window": 7}
ONE_OF_EACH = WINDOW | {"layer_types": ["sliding_attention", "full_attention"]}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 128.0, "original_max_position_embeddings": 16}
GEMMA = SIZES | {"head_dim": 16, "tie_word_embeddings": False}
GEMMA4 = GEMMA | ONE_OF_EACH | {"global_head_dim": 32, "vocab_size_per_layer_input": VOCAB}
GRANITE = SIZES | {
    "embedding_multiplier": 3.0,
    "logits_scaling": 2.0,
    "residual_multiplier": 0.6,
    "attention_multiplier": 0.2,
}
QWEN3_5 = SIZES | {
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 100.0,
        "partial_rotary_factor": 0.5,
        "mrope_section": [2, 1, 1],
        "mrope_interleaved": True,
    },
}
LATENT = SIZES | {
    "num_key_value_heads": 4,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 12,
    "qk_rope_head_dim": 8,
    "v_head_dim": 16,
    "n_routed_experts": 8,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 32,
}
LONGROPE = {
    "rope_type": "longrope",
    "rope_theta": 100.0,
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.3],
    "long_factor": [1.5, 3.0, 7.0],
}

# For each: transformers' model type, and its settings.
FAMILIES = {
    "mistral": ("mistral", SIZES | WINDOW),
    "ministral": ("ministral", SIZES | ONE_OF_EACH | {"head_dim": 16}),
    "ministral3": (
        "ministral3",
        SIZES
        | {
            "head_dim": 16,
            "rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.3},
        },
    ),
    "gemma2": (
        "gemma2",
        GEMMA | WINDOW | {"query_pre_attn_scalar": 16, "attn_logit_softcapping": 4.0, "final_logit_softcapping": 5.0},
    ),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | ONE_OF_EACH
        | {
            "query_pre_attn_scalar": 16,
            "rope_parameters": {
                "full_attention": {"rope_type": "linear", "rope_theta": 1000.0, "factor": 4.0},
                "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
            },
        },
    ),
    "gemma4": (
        "gemma4_text",
        GEMMA4
        | {
            "num_hidden_layers": 4,
            "layer_types": 2 * ONE_OF_EACH["layer_types"],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "final_logit_softcapping": 5.0,
        },
    ),
    "gemma4_moe": (
        "gemma4_text",
        GEMMA4
        | {
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
            "enable_moe_block": True,
            "num_experts": 4,
            "top_k_experts": 2,
            "moe_intermediate_size": 32,
        },
    ),
    "qwen3_5": ("qwen3_5_text", QWEN3_5),
    "qwen3_5_moe": (
        "qwen3_5_moe_text",
        QWEN3_5
        | {
            "num_experts": 4,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 32,
            "shared_expert_intermediate_size": 64,
        },
    ),
    "gpt_oss": (
        "gpt_oss",
        SIZES
        | WINDOW
        | {
            "head_dim": 16,
            "num_local_experts": 4,
            "num_experts_per_tok": 2,
            "rope_parameters": YARN | {"truncate": False},
        },
    ),
    "phi3": ("phi3", SIZES | WINDOW | {"rope_parameters": LONGROPE, "original_max_position_embeddings": 24}),
    "olmo2": ("olmo2", SIZES),
    "granite": ("granite", GRANITE),
    "granite4": (
        "granitemoehybrid",
        GRANITE
        | {"layer_types": ["attention"] * 2, "position_embedding_type": "rope", "hidden_size": 64}
        | {
            "num_local_experts": 0,
            "num_experts_per_tok": 0,
            "shared_intermediate_size": 64,
            "time_step_limit": (0.0, 1.0),
        },
    ),
    "smollm3": ("smollm3", SIZES | {"num_hidden_layers": 4, "tie_word_embeddings": False}),
    "lfm2": (
        "lfm2",
        SIZES | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 32, "tie_word_embeddings": False},
    ),
    "deepseek_v3": (
        "deepseek_v3",
        LATENT
        | {
            "q_lora_rank": 32,
            "first_k_dense_replace": 1,
            "n_group": 4,
            "topk_group": 2,
            "rope_parameters": YARN | {"mscale": 0.7, "mscale_all_dim": 0.7},
        },
    ),
    "glm4_moe_lite": ("glm4_moe_lite", LATENT | {"q_lora_rank": None, "n_shared_experts": 2}),
}
