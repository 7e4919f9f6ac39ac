#pragma once

#include <bit>
#include <cairn/abi.hpp>

namespace cairn::kernel {

/// With fewer bits than `max_cpus`, CPUs share them, and the set may hold more than were added.
template <unsigned bit_count>
class CpuBits {
public:
    void add(unsigned cpu) { words_[cpu / 64 % word_count] |= bit(cpu % 64); }

    bool contains(unsigned cpu) const { return words_[cpu / 64 % word_count] & bit(cpu % 64); }

    template <unsigned other_count>
    void add(const CpuBits<other_count>& other) {
        for (unsigned word = 0; word < word_count; ++word)
            words_[word] |= other.words_[word % other.word_count];
    }

    /// Visits those below `end`.
    void for_each(unsigned end, auto visit) const {
        for (unsigned word = 0; word * 64 < end; ++word)
            for (u64 rest = words_[word % word_count]; rest; rest &= rest - 1)
                if (unsigned cpu = word * 64 + unsigned(std::countr_zero(rest)); cpu < end)
                    visit(cpu);
    }

private:
    template <unsigned>
    friend class CpuBits;

    static constexpr unsigned word_count = bit_count / 64;
    u64 words_[word_count] = {};
};

using CpuSet = CpuBits<max_cpus>;

}  // namespace cairn::kernel
