// Runs a program's targets: as a test case among the host tests, or else one under libFuzzer.
#include "test/fuzz/fuzz.hpp"

#include "test/hostile/random.hpp"
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <doctest/doctest.h>

namespace cairn::fuzz {
namespace {

struct Entry {
    const char* name;
    void (*run)(Bytes);
    std::vector<Input> (*seeds)();
    unsigned mutants;
};

std::vector<Entry>& targets() {
    static std::vector<Entry> all;
    return all;
}

const Entry* chosen;

void mutate(Input& input, const Input& other, test::Random& random) {
    size_t at = random.below(input.size() + 1), from = random.below(other.size());
    size_t count = 1 + random.below(16), width = size_t{1} << random.below(4);
    u64 value = random.edgy();
    auto place = input.begin() + i64(at);
    switch (random.below(16)) {
    case 0: input.resize(at); break;
    case 1: input.erase(place, place + i64(std::min(count, input.size() - at))); break;
    case 2:
        input.insert(place, &other[from], &other[from] + std::min(count, other.size() - from));
        break;
    default:
        // Files are mostly padding, and their fields are near what is not zero.
        for (unsigned tries = 0; tries < 8 && at < input.size() && input[at] == 0; ++tries)
            at = random.below(input.size());
        at = align_down(at + random.below(8), width);
        if (at + width > input.size())
            break;
        if (random.one_in(2))
            input[at] += u8(random.below(9) - 4);
        else
            std::memcpy(&input[at], &value, width);
    }
}

void run_briefly(const Entry& target) {
    std::vector<Input> seeds = target.seeds();
    REQUIRE(!seeds.empty());
    for (const Input& seed : seeds)
        target.run(Input(seed));  // A copy has no spare room, where a read would go unseen.
    test::Random random(2);
    for (unsigned number = 0; number < target.mutants; ++number) {
        Input input = seeds[number % seeds.size()];
        for (u64 count = 1 + random.below(4); count != 0; --count)
            mutate(input, seeds[random.below(seeds.size())], random);
        target.run(Input(input));
    }
}

TEST_CASE("the fuzz targets keep their promises") {
    for (const Entry& target : targets()) {
        SUBCASE(target.name) {
            run_briefly(target);
        }
    }
}

void write_seeds(const std::string& folder) {
    unsigned number = 0;
    for (const Input& seed : chosen->seeds()) {
        std::FILE* file = std::fopen((folder + "/seed-" + std::to_string(number++)).c_str(), "wb");
        require(file && std::fwrite(seed.data(), 1, seed.size(), file) == seed.size() &&
                    std::fclose(file) == 0,
                "CAIRN_FUZZ_SEEDS names a folder that can be written");
    }
}

}  // namespace

Target::Target(const char* name, void (*run)(Bytes), std::vector<Input> (*seeds)(),
               unsigned mutants) {
    targets().push_back({name, run, seeds, mutants});
}

void require(bool holds, const char* promise) {
    if (!holds) {
        std::fprintf(stderr, "broken promise: %s\n", promise);
        std::abort();
    }
}

bool is_printable(std::string_view text) {
    return std::ranges::none_of(text, [](u8 byte) { return byte < ' ' || byte == 0x7f; });
}

std::vector<Input> random_inputs(size_t count, size_t max_size) {
    test::Random random(1);
    std::vector<Input> inputs;
    for (size_t number = 1; number <= count; ++number) {
        for (u8& byte : inputs.emplace_back((max_size * number + count - 1) / count))
            byte = u8(random.below(256));
    }
    return inputs;
}

u64 Choices::up_to(u64 highest) {
    u64 value = 0;
    for (u64 rest = highest; rest != 0; rest >>= 8)
        value = value << 8 | byte();
    return value > highest ? value % (highest + 1) : value;
}

std::string Choices::characters(size_t count) {
    std::string text;
    while (text.size() < count)
        text += char(byte());
    return text;
}

u64 Choices::edgy() {
    u8 choice = byte();
    u64 power = bit(choice % 64);
    switch (choice / 64) {
    case 0: return byte();
    case 1: return power + below(3) - 1;
    case 2: return -power;
    default: return up_to(power | (power - 1));
    }
}

void Choices::spoil(Input& bytes, u32 first) {
    for (u32 count = 0; count < 32 && one_in(3); ++count) {
        if (size_t at = first + byte(); one_in(8))
            bytes.resize(at, byte());
        else if (at < bytes.size())
            bytes[at] = byte();
    }
}

}  // namespace cairn::fuzz

/// Without CAIRN_FUZZ_TARGET, lists the targets.
extern "C" int LLVMFuzzerInitialize(int*, char***) {
    using namespace cairn::fuzz;
    const char* name = std::getenv("CAIRN_FUZZ_TARGET");
    for (const Entry& target : targets()) {
        if (!name)
            std::puts(target.name);
        else if (std::strcmp(name, target.name) == 0)
            chosen = &target;
    }
    if (!name)
        std::exit(0);
    require(chosen, "CAIRN_FUZZ_TARGET names one of this program's targets");

    // Some rigs make checks of their own.
    static doctest::Context context;
    context.setAsDefaultForAssertsOutOfTestCases();
    context.setAssertHandler([](const doctest::AssertData& failed) {
        std::fprintf(stderr, "%s:%d: %s\n", failed.m_file, failed.m_line, failed.m_decomp.c_str());
        require(false, failed.m_expr);
    });
    if (const char* folder = std::getenv("CAIRN_FUZZ_SEEDS"))
        write_seeds(folder);
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const cairn::u8* data, size_t size) {
    cairn::fuzz::chosen->run({data, size});
    return 0;
}
