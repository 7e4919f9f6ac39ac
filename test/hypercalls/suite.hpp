// Declaring tests, and checking things in them. A test fails if it logs anything.
#pragma once

#include "test/hypercalls/image.hpp"

#include <atomic>

namespace cairn::test {

enum class Needs : u16 {
    nothing = 0,
    second_cpu = 1 << 0,
    vcpus = 1 << 1,
    no_vcpus = 1 << 2,
    vt_x = 1 << 3,
    in_root = 1 << 4,  ///< Runs on root's own thread. Other tests get a PD each: see sandbox.hpp.
    iommu = 1 << 5,
    no_iommu = 1 << 6,
    remapping = 1 << 7,
    vt_d = 1 << 8,
    amd_vi = 1 << 9,
};
void is_flag_set(Needs);

struct Test {
    Test(std::string_view behaviour, Needs machine, void (*function)())
        : name(behaviour), needs(machine), body(function) {
        *std::exchange(last, &next) = this;
    }

    std::string_view name;
    Needs needs;
    void (*body)();
    Test* next = nullptr;

    static inline Test* first = nullptr;
    static inline Test** last = &first;
};

#define TEST_NUMBERED(number, name, needs)                                                         \
    void test_body_##number();                                                                     \
    Test test_##number(name, needs, test_body_##number);                                           \
    void test_body_##number()
#define TEST_ON_LINE(line, name, needs) TEST_NUMBERED(line, name, needs)
#define TEST_WITH(needs, name) TEST_ON_LINE(__LINE__, name, needs)
#define TEST(name) TEST_WITH(Needs::nothing, name)

inline constexpr unsigned hypercall_count = unsigned(Hypercall::reset_machine) + 1;
inline constexpr Error ok{};

/// What tests leave for the runner.
struct Report {
    char text[2048];
    std::atomic<size_t> length;
    std::atomic<u32> outcomes[hypercall_count + 1];  ///< A bit per status. Last: other numbers.

    void note(Hypercall number, Error status) {
        outcomes[std::min<u64>(u64(number), hypercall_count)] |= u32(bit(unsigned(status)));
    }
};
inline Report report;

struct Place {
    Place(const char* in = __builtin_FILE(), int at = __builtin_LINE()) : file(in), line(at) {}

    const char* file;
    int line;
};

[[gnu::noinline]] inline void check(bool condition, Place place = {}) {
    if (!condition)
        log("{}:{}: check failed", place.file, place.line);
}

void check_equal(auto found, auto wanted, Place place = {}) {
    if (u64(found) != u64(wanted))
        log("{}:{}: {:#x} is not {:#x}", place.file, place.line, u64(found), u64(wanted));
}

/// The value of a step that the rest of the test builds on.
template <typename T>
T need(Result<T> result, Place place = {}) {
    if (!result)
        panic("{}:{}: {}", place.file, place.line, result.error());
    return *result;
}

/// Anything that a hypercall takes in a register.
struct Argument {
    Argument() = default;

    template <typename T>
    Argument(T given) {
        if constexpr (std::derived_from<T, Capability>)
            value = given.selector;
        else if constexpr (std::is_class_v<T> || std::is_pointer_v<T>)
            value = std::bit_cast<u64>(given);
        else
            value = u64(given);
    }

    u64 value = 0;
};

/// Makes a hypercall, checks its status, and notes for the report that the two were seen together.
[[gnu::noinline]] inline HypercallOutcome expect(Error wanted, Hypercall number,
                                                 std::array<Argument, 6> with, Place place = {}) {
    auto outcome = hypercall(number, with[0].value, with[1].value, with[2].value, with[3].value,
                             with[4].value, with[5].value);
    Error status{outcome.status};
    auto name = [](Error error) { return error == ok ? "success" : describe(error); };
    if (status == wanted)
        report.note(number, status);
    else
        log("{}:{}: {}, not {}", place.file, place.line, name(status), name(wanted));
    return outcome;
}

}  // namespace cairn::test
