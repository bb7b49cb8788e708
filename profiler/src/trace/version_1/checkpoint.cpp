// A checkpoint of format 1 is the values below, in the order in which they are read. Chained calls
// of `add` run from left to right, so they read in that order too.
#include <array>
#include <map>

#include "trace/snapshot.h"
#include "trace/version_1/checkpoint_bytes.h"
#include "trace/version_1/translate.h"

namespace opmem::trace::version_1 {
namespace {

constexpr int kOldRoles = 8;

class Translator {
 public:
  explicit Translator(const std::string& bytes) : in_(bytes) {}

  std::string run() {
    const Message position =
        Message().add(1, in_.number()).add(2, in_.list([&] { return in_.numbers(3); }));
    read_dictionary();
    read_tree();
    read_origins();
    read_calls();
    read_streams();
    read_captures_and_links();
    in_.each([&] { read_device(); });
    read_steps();
    read_failures();
    read_remarks();
    if (!in_.is_at_end()) throw protozero::invalid_length_exception();
    return assemble(position).bytes;
  }

 private:
  struct DeviceSections {
    Message memory, totals, peak, curve, system;
  };
  struct OldBlock {
    Message message;
    std::int64_t size = 0;
  };

  Message place() { return in_.numbers(2); }
  Message total() { return in_.numbers(1).add(2, in_.numbers(3)).add(3, in_.numbers(3)); }
  Message moment() { return in_.numbers(5).add(6, in_.numbers(6)); }
  Message point() { return in_.numbers(2).add(3, in_.numbers(kOldRoles)); }
  Message entry(auto read_value) { return Message().add(1, in_.number()).add(2, read_value()); }

  OldBlock block(std::int64_t more_flags = 0) {
    OldBlock result{.message = {}, .size = in_.number()};
    result.message.add(1, result.size);
    for (int field = 2; field <= 10; ++field) result.message.add(field, in_.number());
    for (const int flag : {1, 2, 4}) more_flags |= in_.number() != 0 ? flag : 0;
    result.message.add(11, more_flags);
    return result;
  }

  // Format 1 has -1 for the CPU, and CUDA ordinals.
  std::int64_t device_id() {
    const std::int64_t ordinal = in_.number();
    if (ordinal < -1 || ordinal > 254) throw protozero::invalid_length_exception();
    const auto [known, added] = device_ids_.try_emplace(ordinal, device_ids_.size());
    if (added) dictionary_.add(7, "cuda:" + std::to_string(ordinal));
    return known->second;
  }

  void read_dictionary() {
    for (const std::string& text : in_.table([&] { return in_.text(); })) dictionary_.add(1, text);
    dictionary_.add(2, in_.table([&] { return in_.numbers(4); }))
        .add(3, in_.table([&] { return in_.numbers(2); }))
        .add(4, in_.table([&] { return in_.numbers(4); }))
        .add(5, in_.table([&] {
          Message tag = in_.numbers(1);
          if (const std::int64_t role = in_.number()) tag.add(2, 1).add(3, role - 1);
          return tag;
        }))
        .add(6, in_.table([&] { return in_.numbers(2); }));
  }

  void read_tree() {
    Message tree;
    tree.add(1, in_.table([&] { return in_.numbers(2).add(3, place()); }));
    rows_.add(1, in_.list([&] { return in_.numbers(1).add(2, total()).add(3, in_.numbers(3)); }));
    calls_.add(1, tree.add(2, in_.number()));
  }

  void read_origins() {
    process_.add(6, in_.table([&] {
      return in_.numbers(1)
          .add(2, place())
          .add(3, in_.number())
          .add(4, device_id())
          .add(5, in_.number());
    }));
    growth_.add(1, in_.list([&] { return in_.number(); }));
    lifetimes_.add(1, in_.list([&] {
      Message bytes;
      Message blocks;
      for (int role = 1; role <= kOldRoles; ++role) {
        if (const std::int64_t freed = in_.number()) bytes.add(role, freed);
        if (const std::int64_t freed = in_.number()) blocks.add(role, freed);
      }
      return Message().add(1, bytes).add(2, blocks);
    }));
  }

  // A call that nothing keeps open is a first child that waits to be merged into its parent.
  void read_calls() {
    in_.each([&] {
      std::array<std::int64_t, 10> head = {};
      for (std::int64_t& number : head) number = in_.number();
      const auto [id, node, parent, waiting, references, children, thread, concurrent, overlaps,
                  start] = head;
      const Message call = Message()
                               .add(1, id)
                               .add(2, node)
                               .add(3, parent)
                               .add(4, thread)
                               .add(5, start)
                               .add(6, concurrent)
                               .add(7, overlaps);
      const Message sums = Message()
                               .add(1, total())
                               .add(2, in_.numbers(3))
                               .add(3, in_.number())
                               .add(4, in_.number())
                               .add(5, total())
                               .add(6, children)
                               .add(7, waiting != 0 ? 1 : 0);
      calls_.add(2, id != 0 && references != 0 ? call : Message());
      rows_.add(2, sums);
      if (id != 0 && references == 0) {
        rows_.add(3, Message().add(1, parent).add(2, Message().add(1, call).add(2, sums)));
      }
    });
    in_.each([&] { in_.number(); });  // The unused entries.
  }

  void read_streams() {
    in_.each([&] {
      decoder_.add(2, Message().add(1, in_.list([&] { return in_.numbers(2); })));
      process_.add(
          2, in_.numbers(2)
                 .add(3, place())
                 .add(4, in_.number())
                 .add(5, in_.number())
                 .add(6, in_.list([&] { return in_.numbers(4).add(5, place()).add(6, place()); })));
    });
  }

  void read_captures_and_links() {
    process_.add(3,
                 in_.list([&] { return entry([&] { return in_.numbers(1).add(2, place()); }); }));
    for (const int field : {4, 5}) {
      process_.add(field, in_.list([&] { return entry([&] { return place(); }); }));
    }
  }

  void read_device() {
    const std::int64_t id = device_id();
    DeviceSections& device = devices_[id];
    device.totals = in_.numbers(4);
    const std::int64_t live = in_.number();
    Message ledger = Message().add(1, live);
    for (int field = 2; field <= 6; ++field) ledger.add(field, in_.number());
    const Message roles = in_.numbers(kOldRoles);
    device.curve.add(4, in_.numbers(kOldRoles));
    const std::int64_t found = in_.number();
    live_[id == 0 ? 0 : 1] += live + found;
    device.memory.add(1, 1).add(3, ledger).add(4, found);
    read_blocks(device.memory);

    constexpr std::int64_t kGone = 64;
    device.peak.add(1, Message().add(1, moment()).add(2, in_.list([&] {
      return entry([&] { return block(kGone).message; });
    })));
    for (const int phase : {2, 3, 4}) {
      if (in_.number() != 0) device.peak.add(phase, in_.number());
    }

    device.curve.add(1, in_.list([&] { return Message().add(1, point()).add(2, point()); }))
        .add(2, in_.number());
    const std::int64_t time = in_.number();
    device.curve.add(3, Message().add(1, time).add(2, live).add(3, roles));
    device.memory.add(2, time).add(11,
                                   in_.list([&] { return entry([&] { return in_.numbers(2); }); }));

    device.system.add(1, in_.list([&] { return in_.numbers(2); }));
    for (const int sample : {2, 3, 4}) {
      if (in_.number() != 0) device.system.add(sample, in_.numbers(3).add(4, in_.numbers(6)));
    }
    device.system.add(5, in_.number());
    device.memory.add(12, in_.list([&] { return in_.number(); }));
  }

  // The blocks, each after its address and source, then the parts of heap blocks that are left.
  void read_blocks(Message& memory) {
    constexpr std::int64_t kHeap = 1;
    std::map<std::int64_t, OldBlock> heap;
    in_.each([&] {
      const std::int64_t address = in_.number();
      const std::int64_t source = in_.number();
      if (source < 0 || source > 2) throw protozero::invalid_length_exception();
      if (source == kHeap) {
        heap[address] = block();
      } else {
        memory.add(5 + static_cast<int>(source), Message().add(1, address).add(2, block().message));
      }
    });
    std::map<std::int64_t, std::int64_t> ends;
    memory.add(9, Message().add(1, in_.list([&] {
      return entry([&] {
        const std::int64_t end = in_.number();
        const std::int64_t owner = in_.number();
        ends[owner] = end;
        return Message().add(1, end).add(2, owner).add(3, kHeap);
      });
    })));
    for (auto& [address, held] : heap) {
      if (ends.contains(address)) held.message.add(12, ends[address] - address - held.size);
      memory.add(6, Message().add(1, address).add(2, held.message));
    }
  }

  void read_steps() {
    process_.add(8, in_.number()).add(9, in_.number());
    growth_.add(2, in_.number()).add(3, in_.list([&] {
      return in_.numbers(1).add(2, in_.list([&] { return in_.numbers(2); }));
    }));
  }

  void read_failures() {
    failures_.add(1, in_.list([&] {
      return in_.numbers(2).add(3, moment()).add(4, in_.list([&] {
        return Message().add(1, block().message).add(2, in_.number());
      }));
    }));
  }

  void read_remarks() {
    process_
        .add(10, in_.list([&] {
          return Message()
              .add(1, in_.text())
              .add(2, Message().add(1, in_.text()).add(2, in_.number()));
        }))
        .add(11, in_.list([&] { return Message().add(1, in_.text()).add(2, in_.text()); }))
        .add(12, in_.numbers(6));
    calls_.add(3, in_.number());
    process_.add(13, in_.number()).add(14, in_.number());
    in_.numbers(2);  // Two options, which the notes have too.
    process_.add(15, in_.number());
  }

  Message assemble(const Message& position) {
    DeviceSections lists;
    for (std::int64_t id = 0; id < static_cast<std::int64_t>(device_ids_.size()); ++id) {
      DeviceSections& device = devices_[id];
      if (device.memory.bytes.empty()) {  // Format 2 reads an absent number as 0.
        device.curve.add(2, 12);
        device.system.add(5, -1);
      }
      process_.add(7, device.memory);
      lists.totals.add(1, device.totals);
      lists.peak.add(1, device.peak);
      lists.curve.add(1, device.curve);
      lists.system.add(1, device.system);
    }
    const Message analyses = Message()
                                 .add(1, rows_.add(4, live_[0]).add(5, live_[1]))
                                 .add(2, lists.totals)
                                 .add(3, lists.peak)
                                 .add(4, lists.curve)
                                 .add(5, growth_)
                                 .add(6, lifetimes_)
                                 .add(7, lists.system)
                                 .add(8, failures_);
    return Message()
        .add(1, position)
        .add(2, decoder_.add(1, dictionary_))
        .add(3, process_.add(1, calls_))
        .add(4, analyses);
  }

  Input in_;
  Message decoder_, dictionary_, process_, calls_, rows_, growth_, lifetimes_, failures_;
  std::map<std::int64_t, std::int64_t> device_ids_ = {{-1, 0}};  // By ordinal.
  std::map<std::int64_t, DeviceSections> devices_;               // By id.
  std::array<std::int64_t, 2> live_ = {};                        // On the CPU, and elsewhere.
};

}  // namespace

std::string translate_checkpoint(const std::string& bytes) {
  try {
    return bytes.empty() ? bytes : Translator(bytes).run();
  } catch (const protozero::exception&) {
    throw FormatError("a checkpoint is malformed");
  }
}

}  // namespace opmem::trace::version_1
