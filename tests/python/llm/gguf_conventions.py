"""A model of transformers under the names and the conventions of llama.cpp's converter."""

import math

import gguf
import numpy as np
import torch

from gguf_files import write

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "ministral3": "mistral3",
    "gemma3_text": "gemma3",
    "gemma4_text": "gemma4",
    "qwen3_5_text": "qwen35",
    "qwen3_5_moe_text": "qwen35moe",
    "gpt_oss": "gpt-oss",
    "granitemoehybrid": "granite",
    "deepseek_v3": "deepseek2",
    "glm4_moe_lite": "deepseek2",
}
# Keys that are a setting of config.json under another name.
RENAMED = {
    "context_length": ["max_position_embeddings"],
    "embedding_length": ["hidden_size"],
    "block_count": ["num_hidden_layers"],
    "feed_forward_length": ["intermediate_size"],
    "attention.head_count": ["num_attention_heads"],
    "attention.head_count_kv": ["num_key_value_heads"],
    "attention.key_length": ["head_dim"],
    "attention.value_length": ["head_dim"],
    "attention.layer_norm_rms_epsilon": ["rms_norm_eps", "norm_eps"],
    "attention.scale": ["attention_multiplier"],
    "attention.q_lora_rank": ["q_lora_rank"],
    "attention.kv_lora_rank": ["kv_lora_rank"],
    "attention.shared_kv_layers": ["num_kv_shared_layers"],
    "attn_logit_softcapping": ["attn_logit_softcapping"],
    "final_logit_softcapping": ["final_logit_softcapping"],
    "embedding_scale": ["embedding_multiplier"],
    "residual_scale": ["residual_multiplier"],
    "logit_scale": ["logits_scaling"],
    "embedding_length_per_layer_input": ["hidden_size_per_layer_input"],
    "expert_count": ["num_local_experts", "num_experts", "n_routed_experts"],
    "expert_used_count": ["num_experts_per_tok", "top_k_experts"],
    "expert_feed_forward_length": ["moe_intermediate_size"],
    "expert_shared_feed_forward_length": ["shared_expert_intermediate_size"],
    "expert_shared_count": ["n_shared_experts"],
    "expert_group_count": ["n_group"],
    "expert_group_used_count": ["topk_group"],
    "expert_weights_scale": ["routed_scaling_factor"],
    "expert_weights_norm": ["norm_topk_prob"],
    "shortconv.l_cache": ["conv_L_cache"],
    "ssm.conv_kernel": ["linear_conv_kernel_dim"],
    "ssm.state_size": ["linear_key_head_dim"],
    "ssm.group_count": ["linear_num_key_heads"],
    "ssm.time_step_rank": ["linear_num_value_heads"],
}


class Conversion:
    def __init__(self, model):
        self.model, self.config = model, model.config.to_dict()
        self.architecture = ARCHITECTURES.get(self.config["model_type"], self.config["model_type"])
        self.keys = {
            key: self.config[name]
            for key, names in RENAMED.items()
            for name in names
            if self.config.get(name) is not None
        }
        # The first has transformers' names, which `tensors` translates.
        self.weights, self.extras = dict(model.state_dict()), {}
        self.rope()
        own = {"qwen35moe": "qwen35", "gpt-oss": "gpt_oss", "gemma2": "gemma", "gemma3": "gemma"}
        getattr(self, own.get(self.architecture, self.architecture), lambda: None)()
        if self.architecture in ("llama", "mistral3", "granite", "smollm3"):
            size = self.model.model.layers[0].self_attn.head_dim
            for module in ("q_proj", "k_proj"):
                self.change(
                    f"{module}.weight", lambda w: w.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)
                )

    def named(self, ending):
        return [name for name in self.weights if name.endswith(ending)]

    def change(self, ending, function):
        self.weights |= {name: function(self.weights[name]) for name in self.named(ending)}

    def replace(self, ending, **parts):
        """Gives a layer's weight GGUF's names, with `__` for a dot, each for a function of it."""
        for name in self.named(ending):
            weight = self.weights.pop(name)
            for new, function in parts.items():
                self.extras[f"blk.{name.split('.')[2]}.{new.replace('__', '.')}"] = function(weight)

    def rope(self):
        parameters = self.config["rope_parameters"]
        rope = parameters.get("full_attention", parameters)
        self.keys["rope.freq_base"] = rope["rope_theta"]
        if "sliding_attention" in parameters:
            self.keys["rope.freq_base_swa"] = parameters["sliding_attention"]["rope_theta"]
        if rope["rope_type"] in ("linear", "yarn"):
            self.keys |= {"rope.scaling.type": rope["rope_type"], "rope.scaling.factor": rope["factor"]}
        if "original_max_position_embeddings" in rope:
            self.keys["rope.scaling.original_context_length"] = rope["original_max_position_embeddings"]

    def windows(self):
        self.keys["attention.sliding_window"] = self.config["sliding_window"]
        self.keys["attention.sliding_window_pattern"] = [t == "sliding_attention" for t in self.config["layer_types"]]

    def mistral3(self):
        rope = self.config["rope_parameters"]
        self.keys["rope.scaling.yarn_log_multiplier"] = rope["mscale_all_dim"]
        self.keys["attention.temperature_scale"] = rope["llama_4_scaling_beta"]

    def granite(self):
        if "mamba_d_conv" not in self.config:
            return
        self.keys |= {f"ssm.{key}": 4 for key in ("conv_kernel", "state_size", "group_count", "inner_size")}
        self.keys |= {"ssm.time_step_rank": 8, "rope.scaling.finetuned": True}
        self.keys["expert_shared_feed_forward_length"] = self.config["shared_intermediate_size"]
        self.keys["attention.head_count_kv"] = [self.config["num_key_value_heads"]] * self.config["num_hidden_layers"]
        self.replace(
            "input_linear.weight", ffn_gate__weight=lambda w: w.chunk(2)[0], ffn_up__weight=lambda w: w.chunk(2)[1]
        )
        self.replace("output_linear.weight", ffn_down__weight=torch.clone)

    def gemma(self):
        self.windows()
        self.change("norm.weight", lambda weight: weight + 1)

    def gemma4(self):
        self.windows()
        layers = self.model.model.layers
        sliding, full = layers[0].self_attn.head_dim, layers[1].self_attn.head_dim
        for key in ("attention.key_length", "attention.value_length", "rope.dimension_count"):
            self.keys |= {key: full, f"{key}_swa": sliding}
        self.keys["feed_forward_length"] = [layer.mlp.intermediate_size for layer in layers]
        heads = self.config["num_attention_heads"]
        self.keys["attention.head_count_kv"] = [heads // layer.self_attn.num_key_value_groups for layer in layers]
        self.extras["rope_freqs.weight"] = torch.where(torch.arange(full // 2) < full // 8, 1.0, 1e30)
        self.replace("layer_scalar", layer_output_scale__weight=torch.clone)
        self.replace("router.scale", ffn_gate_inp__scale=torch.clone)
        self.replace("per_expert_scale", ffn_down_exps__scale=torch.clone)
        self.replace("gate_up_proj", ffn_gate_up_exps__weight=torch.clone)

    def qwen35(self):
        key_heads, heads = self.config["linear_num_key_heads"], self.config["linear_num_value_heads"]
        values, rope = heads * self.config["linear_value_head_dim"], self.config["rope_parameters"]
        self.keys |= {
            "ssm.inner_size": values,
            "full_attention_interval": self.config["layer_types"].index("full_attention") + 1,
            "rope.dimension_count": int(self.config["head_dim"] * rope["partial_rotary_factor"]),
            "rope.dimension_sections": [*rope["mrope_section"], 0],
        }

        def in_turn(rows):
            return rows.unflatten(0, (key_heads, heads // key_heads, -1)).transpose(0, 1).flatten(0, 2)

        for ending in ("in_proj_qkv.weight", "conv1d.weight"):
            self.change(ending, lambda weight: torch.cat([weight[:-values], in_turn(weight[-values:])]).squeeze())
        for ending in ("in_proj_z.weight", "in_proj_a.weight", "in_proj_b.weight"):
            self.change(ending, in_turn)
        self.change("out_proj.weight", lambda weight: in_turn(weight.T).T)
        self.replace("A_log", ssm_a=lambda weight: -in_turn(weight).exp())
        self.replace("dt_bias", ssm_dt__bias=in_turn)
        self.replace("linear_attn.norm.weight", ssm_norm__weight=torch.clone)
        self.change("norm.weight", lambda weight: weight + 1)

    def gpt_oss(self):
        self.keys["attention.sliding_window"] = self.config["sliding_window"]
        self.replace("sinks", attn_sinks__weight=torch.clone)
        self.replace(
            "gate_up_proj", ffn_gate_exps__weight=lambda w: w.mT[:, ::2], ffn_up_exps__weight=lambda w: w.mT[:, 1::2]
        )
        self.replace(
            "gate_up_proj_bias", ffn_gate_exps__bias=lambda b: b[:, ::2], ffn_up_exps__bias=lambda b: b[:, 1::2]
        )
        self.replace("down_proj", ffn_down_exps__weight=lambda weight: weight.mT)
        self.replace("down_proj_bias", ffn_down_exps__bias=torch.clone)

    def phi3(self):
        rope = self.config["rope_parameters"]
        original = rope["original_max_position_embeddings"]
        stretch = self.config["max_position_embeddings"] / original
        self.keys |= {
            "attention.sliding_window": self.config["sliding_window"],
            "rope.dimension_count": 2 * len(rope["long_factor"]),
            "rope.scaling.attn_factor": math.sqrt(1 + math.log(stretch) / math.log(original)),
        }
        self.extras |= {
            f"rope_factors_{kind}.weight": torch.tensor(rope[f"{kind}_factor"]) for kind in ("long", "short")
        }

    def lfm2(self):
        heads = self.config["num_key_value_heads"]
        self.keys["attention.head_count_kv"] = [0 if kind == "conv" else heads for kind in self.config["layer_types"]]
        self.keys["feed_forward_length"] = self.model.model.layers[0].feed_forward.w1.out_features
        self.change("conv.conv.weight", torch.squeeze)

    def deepseek2(self):
        rank, plain, turned = (self.config[key] for key in ("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim"))
        self.keys |= {
            "attention.head_count_kv": 1,
            "attention.key_length": rank + turned,
            "attention.value_length": rank,
            "attention.key_length_mla": plain + turned,
            "attention.value_length_mla": self.config["v_head_dim"],
            "rope.dimension_count": turned,
            "leading_dense_block_count": 1,
            "expert_gating_func": 2,
        }
        if multiplier := self.config["rope_parameters"].get("mscale_all_dim"):
            self.keys["rope.scaling.yarn_log_multiplier"] = 0.1 * multiplier
        by_head = (self.config["num_attention_heads"], -1)
        self.replace(
            "kv_b_proj.weight",
            attn_k_b__weight=lambda weight: weight.unflatten(0, by_head)[:, :plain].mT,
            attn_v_b__weight=lambda weight: weight.unflatten(0, by_head)[:, plain:],
        )
        self.replace("e_score_correction_bias", exp_probs_b__bias=torch.clone)

    def tensors(self):
        halves = {
            "ffn_gate_exps__weight": lambda w: w.chunk(2, 1)[0],
            "ffn_up_exps__weight": lambda w: w.chunk(2, 1)[1],
        }
        self.replace("experts.gate_up_proj", **halves)
        self.replace("experts.down_proj", ffn_down_exps__weight=torch.clone)
        if "lm_head.weight" in self.weights:
            self.extras["output.weight"] = self.weights.pop("lm_head.weight")
        number = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}[self.architecture]
        names = gguf.get_tensor_name_map(number, self.config["num_hidden_layers"])
        tensors = {names.get_name(name, [".weight", ".bias"]): weight for name, weight in self.weights.items()}
        return {name: np.ascontiguousarray(weight.numpy()) for name, weight in (tensors | self.extras).items()}

    def write(self, path, tensors=None):
        keys = {f"{self.architecture}.{key}": value for key, value in self.keys.items()}
        return write(path, tensors or self.tensors(), keys, self.architecture)
