#include "vmm/virtio/entropy.hpp"

#include "vmm/host.hpp"

namespace cairn::vmm::virtio {
namespace {

/// A device may fill less than it is asked for. This bounds the time that one exit takes.
constexpr u32 max_words = 32;

}  // namespace

Entropy::Entropy(GuestMemory& memory)
    : Device(memory, {.type = 4, .class_code = 0xff'00'00, .queue_count = 1}, "virtio-rng") {}

void Entropy::serve(unsigned queue) {
    for (Chain chain; take(queue, chain);) {
        if (!chain.is_in_ram || chain.writable == 0) {
            complain("a request has no writable buffer in RAM");
            put(queue, chain, 0);
        } else if (!fill(chain)) {
            fail("the CPU's generator has failed");
        }
    }
    publish(queue);
}

bool Entropy::fill(const Chain& chain) {
    u64 words[max_words];
    u32 size = std::min<u32>(chain.writable, sizeof(words));
    for (u32 index = 0; index * sizeof(u64) < size; ++index) {
        auto word = host::random();
        if (!word)
            return false;
        words[index] = *word;
    }
    BufferCursor cursor;
    chain.skip(cursor, chain.readable);
    chain.write(memory_, cursor, {reinterpret_cast<const u8*>(words), size});
    put(0, chain, size);
    return true;
}

}  // namespace cairn::vmm::virtio
