// Hugging Face's tokenizers sort BERT's characters by the tables of Unicode 8, and the models were trained that way.
#pragma once

#include "text/pattern.h"

namespace tegula::llm {

Pattern bert_controls();
Pattern bert_accents();
Pattern bert_punctuation();
Pattern bert_ideographs();

}  // namespace tegula::llm
