#include <limits>

#include "harness.h"
#include "tensor/ops/attention.h"

namespace tegula::test {
namespace {

TEGULA_ON_EACH_DEVICE(PagedAttention);

TEST_P(PagedAttention, ReadsThePagesThatTheTableNamesAsFarAsTheLength) {
  constexpr std::int64_t pages = 9, heads = 2, dim = 16, value_dim = 24;
  const Tensor table = reshape(list<int>({7, 2, 5, 0, 3, 8, -1, 99}), {2, 4});
  // A step gathers its keys from several small pages, and lies within a large one.
  for (const int page : {12, 128}) {
    const AttentionOptions options{.causal = true, .key_length = list<int>({4 * page, page + 5})};
    // The second row ends within page 8, whose other keys were never written.
    const Tensor position = reshape(arange(pages * page, {.device = here()}), {pages, 1, page, 1});
    const auto pool = [&](std::int64_t columns) {
      return where(position < 8 * page + 5, noise({pages, heads, page, columns}, bfloat16),
                   std::numeric_limits<double>::quiet_NaN());
    };
    const Tensor k = pool(dim), v = pool(value_dim);
    const auto in_order = [&](const Tensor& x) {
      const Tensor taken = take(x, list<int>({7, 2, 5, 0, 3, 8, 8, 8}), {.axis = 0});
      return reshape(swapaxes(reshape(taken, {2, 4, heads, page, -1}), 1, 2), {2, heads, 4 * page, -1})
          .to_device("cpu");
    };
    for (const std::int64_t queries : {1, 70}) {
      if (queries > 1 && here().target().emulated) continue;
      const Tensor q = noise({2, 2 * heads, queries, dim}, bfloat16);
      const Tensor want = attention(astype(q.to_device("cpu"), float64), in_order(k), in_order(v),
                                    {.causal = true, .key_length = options.key_length->to_device("cpu")});
      expect_close(tensor::paged_attention(q, k, v, table, options), want, 1e-2);
    }
    const Tensor q = noise({2, 2 * heads, 1, dim}, bfloat16);
    const AttentionOptions too_long{.causal = true, .key_length = list<int>({4 * page, 2 * page + 1})};
    expect_error([&] { tensor::paged_attention(q, k, v, table, too_long).to_vector<double>(); },
                 ErrorCode::out_of_range, "page -1 is not among the 9 pages");
  }
}

}  // namespace
}  // namespace tegula::test
