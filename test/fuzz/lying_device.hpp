// A device that says anything, in its registers and in its driver's memory.
#pragma once

#include "test/fuzz/fuzz.hpp"
#include <cstring>

namespace cairn::fuzz {

class Liar : protected Choices {
protected:
    explicit Liar(Bytes input) : Choices(input) {}

    /// Seldom enough that a driver gets far.
    bool is_lying() { return one_in(patience_); }

    u32 distort(u32 value) {
        return !is_lying() ? value : one_in(2) ? value ^ u32(bit(below(32))) : u32(edgy());
    }

    /// Garbles what the device has written to `memory` since it was `before`.
    void garble(std::span<u8> memory, Bytes before) {
        constexpr size_t entry = 16;
        for (size_t page = 0; page < before.size(); page += page_size) {
            if (std::memcmp(&memory[page], &before[page], page_size) == 0)
                continue;
            for (size_t at = page; at < page + page_size; at += entry) {
                if (std::memcmp(&memory[at], &before[at], entry) != 0 && is_lying())
                    garble(memory.subspan(at, entry));
            }
        }
    }

    void garble(std::span<u8> memory) {
        size_t width = 1 << below(4), at = width * below(memory.size() / width);
        u64 value = edgy();
        std::memcpy(&memory[at], &value, width);
    }

private:
    u32 patience_ = 4 << below(6);
};

}  // namespace cairn::fuzz
