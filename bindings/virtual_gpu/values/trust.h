// How far the bytes of each storage can be believed.
#pragma once

#include <ATen/core/Tensor.h>

namespace opmem::virtual_gpu {

/// A result has the least trust of its inputs.
enum class Trust {
  kStale,    ///< Whatever the memory held before.
  kGuessed,  ///< Made up, but harmless: zeros, or what follows from them.
  kRouted,   ///< Follows from a topk that was taken to choose evenly.
  kKnown,    ///< What a real card would hold, but for rounding and random draws.
};

/// Whether it is dense, with bytes of its own: no subclass, batch or sparse tensor.
bool is_plain(const at::Tensor& tensor);
bool is_on_card(const at::Tensor& tensor);
/// Whether it is cheap enough to be computed. Integers and masks steer programs, so more are.
bool is_small(const at::Tensor& tensor);
bool covers_storage(const at::Tensor& tensor);

/// A storage that has never been marked is stale on the card, and known on the host.
Trust trust_in(const at::Tensor& tensor);
void set_trust(const at::Tensor& tensor, Trust trust);

/// A kernel that belongs to no operator, such as Triton's or a graph's, may have written anywhere.
void doubt_the_card();

}  // namespace opmem::virtual_gpu
