// What each fuzz target defines and uses.
#pragma once

#include <cairn/bytes.hpp>
#include <string>
#include <vector>

namespace cairn::fuzz {

using Input = std::vector<u8>;

/// Define one as a constant. `make test` gives `run` the seeds and so many mutants of them, the
/// same each time. `make test-long` starts libFuzzer from the seeds, the longest of which sets how
/// long inputs get, if it has more than 4,096 bytes.
struct Target {
    Target(const char* name, void (*run)(Bytes), std::vector<Input> (*seeds)(),
           unsigned mutants = 0);
};

void require(bool holds, const char* promise);

/// Whether it is free of control characters.
bool is_printable(std::string_view text);

std::vector<Input> random_inputs(size_t count, size_t max_size);

/// The seeds of a script, for which any bytes make sense.
template <size_t count, size_t max_size>
std::vector<Input> noise() {
    return random_inputs(count, max_size);
}

template <typename Script>
void play(Bytes input) {
    Script(input).play();
}

/// Reads an input as a script's decisions, which are all zero once it is used up.
class Choices {
public:
    explicit Choices(Bytes input) : next_(input.data()), end_(input.data() + input.size()) {}

    bool is_over() const { return next_ == end_; }
    u8 byte() { return is_over() ? 0 : *next_++; }
    std::string characters(size_t count);

    template <typename T = u64>
    T any() {
        return T(up_to(~u64{0} >> (64 - 8 * sizeof(T))));
    }

    /// Evenly spread words nearly always fail the first check, so this favours edges.
    u64 edgy();

    template <typename T>
    auto below(T end) {
        return std::conditional_t<sizeof(T) <= sizeof(u32), u32, u64>(up_to(u64(end) - 1));
    }

    bool one_in(u32 count) { return below(count) == count - 1; }

    template <typename T, size_t count>
    T one_of(const T (&choices)[count]) {
        return choices[below(count)];
    }

    /// Mostly leaves them alone. Otherwise changes some from `first` on, or their number.
    void spoil(Input& bytes, u32 first);

private:
    u64 up_to(u64 highest);

    const u8 *next_, *end_;
};

}  // namespace cairn::fuzz
