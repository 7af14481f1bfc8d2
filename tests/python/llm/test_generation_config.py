"""A model's own settings are refused only by the generations that they would change."""

import pytest
from tiny_models import edited_copy

import tegula as tg

SAMPLED = {"temperature": 0.8, "seed": 0}


@pytest.fixture
def generate(zoo, tmp_path):
    def generate(settings, **options):
        folder = edited_copy(zoo.folder("llama3"), tmp_path, "generation_config.json", **settings)
        session = tg.llm.Session(tg.llm.load(folder, device="cpu"))
        return session.generate(**{"prompt": [1, 2, 3], "max_tokens": 8} | options).finish().tokens

    return generate


@pytest.mark.parametrize(
    ("settings", "refused", "allowed"),
    [
        ({"min_p": 2}, SAMPLED, {}),
        ({"typical_p": 0.5, "do_sample": True}, {}, {"temperature": 0}),
        ({"top_p": 2}, SAMPLED, {}),
        ({"top_p": 2}, SAMPLED, SAMPLED | {"top_p": 0.9}),
        ({"temperature": -1}, {"top_k": 5}, SAMPLED),
        ({"repetition_penalty": 0}, {}, {"repetition_penalty": 1.2}),
        ({"penalty_alpha": 0.6}, {}, SAMPLED),
        ({"min_new_tokens": 4, "eos_token_id": 5}, {}, {"ignore_eos": True}),
        ({"min_length": 4, "eos_token_id": 300}, {}, {"prompt": [1, 2, 3, 4]}),
        ({"forced_bos_token_id": 4}, {"prompt": [1]}, {}),
        ({"max_new_tokens": -1}, {"max_tokens": None}, {}),
        ({"max_length": 3}, {"max_tokens": None}, {}),
        ({"num_beams": 4}, {}, None),
        ({"suppress_tokens": [5]}, SAMPLED, None),
    ],
    ids=str,
)
def test_refused_where_it_would_take_effect(generate, settings, refused, allowed, tmp_path):
    with pytest.raises(tg.Error, match=rf"generation_config\.json.*{next(iter(settings))}"):
        generate(settings, **refused)
    assert tg.llm.load(tmp_path, device="cpu")(tg.asarray([[1]])).shape == (1, 1, 301)
    if allowed is not None:
        assert generate(settings, **allowed) == generate({}, **allowed)


def test_a_negative_top_k_keeps_all(generate):
    hot = {"temperature": 9.0, "seed": 0}
    assert generate({"do_sample": True, "top_k": -1}, **hot) == generate({}, top_k=0, **hot)
    assert generate({"do_sample": True}, **hot) == generate({}, top_k=50, **hot) != generate({}, top_k=0, **hot)


def test_max_length_counts_the_prompt(generate):
    assert generate({"max_length": 7}, max_tokens=None) == generate({}, max_tokens=4)
    assert generate({"max_length": 7, "max_new_tokens": 6}, max_tokens=None) == generate({}, max_tokens=6)
