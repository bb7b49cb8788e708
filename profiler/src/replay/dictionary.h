// The names, shapes and stacks of all streams, under ids that are the same everywhere.
//
// Here and in the other state headers, `fields` lists what a checkpoint stores, in order. Those
// lists are part of the file format.
#pragma once

#include <opmem/record_function.h>

#include <string>

#include "replay/interned.h"
#include "trace/definition.h"

namespace opmem::replay {

struct Site {
  Id name = 0;      // A text.
  Id shapes = 0;    // A list of numbers: each input's rank, then its extents.
  Id location = 0;  // A frame.
  std::uint32_t kind_code = 0;

  ScopeKind kind() const { return static_cast<ScopeKind>(kind_code); }
  bool is_operator() const {
    return kind() == ScopeKind::kOperator || kind() == ScopeKind::kBackward;
  }
  bool operator==(const Site&) const = default;
  void fields(auto& archive) { archive(name, shapes, location, kind_code); }
};

struct Frame {
  Id file = 0;
  Id function = 0;
  std::uint32_t line = 0;
  std::uint32_t library = 0;

  bool operator==(const Frame&) const = default;
  void fields(auto& archive) { archive(file, function, line, library); }
};

struct Stack {
  Id caller = 0;
  Id frame = 0;

  bool operator==(const Stack&) const = default;
  void fields(auto& archive) { archive(caller, frame); }
};

struct TagInfo {
  Id path = 0;
  std::uint32_t role_code = 0;  // A Role + 1, or 0 for none.

  bool operator==(const TagInfo&) const = default;
  void fields(auto& archive) { archive(path, role_code); }
};

struct Tensor {
  Id dtype = 0;
  Id shape = 0;  // A list of numbers.

  bool operator==(const Tensor&) const = default;
  void fields(auto& archive) { archive(dtype, shape); }
};

/// What one of a stream's own ids stands for.
struct Meaning {
  trace::DefinitionType type = trace::DefinitionType::kText;
  Id id = 0;

  void fields(auto& archive) { archive(type, id); }
};

/// A stream's ids, from 1.
struct StreamIds {
  std::vector<Meaning> meanings;

  /// Id 0 stays 0. Throws trace::FormatError for an id that is undefined or of another type.
  Id resolve(std::uint64_t local, trace::DefinitionType type) const {
    if (local == 0) return 0;
    if (local > meanings.size() || meanings[local - 1].type != type) fail();
    return meanings[local - 1].id;
  }
  [[noreturn]] static void fail();

  void fields(auto& archive) { archive(meanings); }
};

struct Dictionary {
  Interned<std::string> texts;  // Lists of numbers are kept here too, as their bytes.
  Interned<Frame> frames;
  Interned<Stack> stacks;
  Interned<Site> sites;
  Interned<TagInfo> tags;
  Interned<Tensor> tensors;

  /// Gives the stream's next id to the definition in `words`.
  void define(StreamIds& ids, std::span<const trace::Word> words);
  std::vector<std::int64_t> numbers(Id id) const;

  void fields(auto& archive) { archive(texts, frames, stacks, sites, tags, tensors); }
};

}  // namespace opmem::replay
