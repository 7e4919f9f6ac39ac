#include "test/host/loaders/images.hpp"
#include "vmm/loaders/loader.hpp"
#include "vmm/platform.hpp"
#include <algorithm>
#include <array>
#include <cairn/multiboot2.hpp>
#include <doctest/doctest.h>
#include <string>
#include <sys/mman.h>

namespace cairn::test {
namespace {

using namespace vmm;
using Subject = Refusal::Subject;
using Ranges = std::vector<std::array<u64, 3>>;

constexpr std::string_view awkward_text = "a=\"b c\" $x; \\n 'caf\xc3\xa9'\t ";
constexpr std::string_view rsdp_text = "RSD PTR and what follows it, in 36 B";

/// A guest whose RAM is only backed where it is touched, and starts dirty at the bottom.
class Guest {
public:
    explicit Guest(u64 size = 32 * MiB)
        : mapping_(static_cast<u8*>(mmap(nullptr, size, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)),
                   size),
          memory(mapping_, platform::device_hole) {
        REQUIRE(mapping_.data() != MAP_FAILED);
        REQUIRE(memory.fill({0}, std::min(size, 3 * MiB), 0xcc));
        REQUIRE(memory.write_bytes(platform::rsdp, Image().put(0, rsdp_text)));
    }
    Guest(const Guest&) = delete;
    ~Guest() { munmap(mapping_.data(), mapping_.size()); }

    void load(const Image& kernel) {
        auto outcome = load_guest(memory, {kernel, initrd, awkward_text}, entry);
        REQUIRE_MESSAGE(outcome.has_value(), std::string(outcome.error().text()));
    }

    u32 word(u64 address) const { return memory.read<u32>({address}).value(); }
    u64 quad(u64 address) const { return memory.read<u64>({address}).value(); }
    Bytes bytes(u64 address, u64 size) const { return mapping_.subspan(address, size); }
    std::string text(u64 address) const { return reinterpret_cast<char*>(&mapping_[address]); }

    bool holds_initrd(u64 address, u64 size) const {
        return address % page_size == 0 && std::ranges::equal(bytes(address, size), initrd);
    }

    bool holds_payload(u64 address, u64 zeroes) const {
        Image expected = payload();
        expected.resize(expected.size() + zeroes);
        return std::ranges::equal(bytes(address, payload_size + zeroes),
                                  Bytes(expected).subspan(payload_offset));
    }

    Ranges ranges(u64 address, u64 count, u64 stride) const {
        Ranges found;
        for (; count != 0; --count, address += stride)
            found.push_back({quad(address), quad(address + 8), word(address + 16)});
        return found;
    }

private:
    std::span<u8> mapping_;

public:
    GuestMemory memory;
    Image initrd = Image(5000, 0x5a);
    CpuState entry{};
};

const Ranges& small_map() {
    static const Ranges map = {{0, 640 * KiB, 1}, {640 * KiB, 384 * KiB, 2}, {MiB, 31 * MiB, 1}};
    return map;
}

void check_refused(const Image& kernel, const std::string& words, Subject subject = Subject::kernel,
                   BootSizes sizes = {32 * MiB, 0, 0}) {
    auto outcome = check_guest(kernel, sizes);
    REQUIRE_MESSAGE(!outcome.has_value(), words);
    std::string text(outcome.error().text());
    CHECK_MESSAGE(text.find(words) != text.npos, text);
    CHECK_MESSAGE(text.find("; ") != text.npos, "no fix in: ", text);
    CHECK(outcome.error().subject() == subject);
}

TEST_CASE("a bzImage gets its boot parameters, with the initrd at the top of RAM") {
    Guest guest;
    guest.load(bzimage().put(payload_offset + payload_size, "a signature"));
    u64 parameters = guest.entry.gpr[rsi];
    CHECK(guest.entry.rip == MiB);
    CHECK(guest.holds_payload(MiB, 0));
    CHECK(guest.word(MiB + payload_size) == 0xcccc'cccc);
    CHECK(guest.word(parameters) == 0);
    CHECK(guest.text(parameters + 0x202).starts_with("HdrS"));
    CHECK(guest.bytes(parameters + 0x210, 1)[0] == 0xff);
    CHECK(guest.quad(parameters + 0x70) == platform::rsdp.value);
    CHECK(guest.text(guest.word(parameters + 0x228)) == awkward_text);
    CHECK(guest.word(parameters + 0x218) == 32 * MiB - 2 * page_size);
    CHECK(guest.holds_initrd(guest.word(parameters + 0x218), guest.word(parameters + 0x21c)));
    CHECK(guest.ranges(parameters + 0x2d0, guest.word(parameters + 0x1e8), 20) == small_map());
}

TEST_CASE("a large guest has RAM above 4 GiB, and its initrd below the kernel's limit") {
    Guest guest(5 * GiB);
    guest.load(bzimage());
    u64 parameters = guest.entry.gpr[rsi];
    Ranges map = guest.ranges(parameters + 0x2d0, guest.word(parameters + 0x1e8), 20);
    CHECK(Ranges(map.begin() + 2, map.end()) ==
          Ranges{{MiB, 3 * GiB - MiB, 1}, {4 * GiB, 2 * GiB, 1}});
    CHECK(guest.word(parameters + 0x218) == 2 * GiB - 2 * page_size);
}

TEST_CASE("a PVH kernel gets its start information") {
    for (const Image& file : {elf32(2 * MiB, pvh_notes_size), elf64(2 * MiB, pvh_notes_size)}) {
        Guest guest;
        guest.load(with_pvh_notes(file));
        u64 info = guest.entry.gpr[rbx], module = guest.quad(info + 16);
        CHECK(guest.entry.rip == 2 * MiB + entry_offset);
        CHECK(guest.holds_payload(2 * MiB, bss_size));
        CHECK(guest.quad(info) == 0x1'336e'c578);
        CHECK(guest.word(info + 12) == 1);
        CHECK(guest.holds_initrd(guest.quad(module), guest.quad(module + 8)));
        CHECK(guest.text(guest.quad(info + 24)) == awkward_text);
        CHECK(guest.quad(info + 32) == platform::rsdp.value);
        CHECK(guest.ranges(guest.quad(info + 40), guest.word(info + 48), 24) == small_map());
    }
}

TEST_CASE("a Multiboot kernel gets its information") {
    Image open_ended = flat_multiboot1().put<u32>(header_offset + 20, {0});
    for (const Image& file :
         {with_multiboot1(elf32()), with_multiboot1(elf64()), flat_multiboot1(), open_ended}) {
        Guest guest;
        guest.load(file);
        u64 info = guest.entry.gpr[rbx], module = guest.word(info + 24);
        CHECK(guest.entry.gpr[rax] == 0x2bad'b002);
        CHECK(guest.entry.rip == 2 * MiB + entry_offset);
        CHECK(guest.holds_payload(2 * MiB, bss_size));
        CHECK(guest.word(info) == 0x24d);
        CHECK(guest.word(info + 4) == 640);
        CHECK(guest.word(info + 8) == 31 * 1024);
        CHECK(guest.text(guest.word(info + 16)) == awkward_text);
        CHECK(guest.word(info + 20) == 1);
        CHECK(guest.holds_initrd(guest.word(module), guest.word(module + 4) - guest.word(module)));
        CHECK(guest.text(guest.word(module + 8)).empty());
        CHECK(guest.word(guest.word(info + 48)) == 20);
        CHECK(guest.ranges(guest.word(info + 48) + 4, guest.word(info + 44) / 24, 24) ==
              small_map());
        CHECK(guest.text(guest.word(info + 64)) == "Cairn");
    }
}

TEST_CASE("a Multiboot2 kernel gets its tags") {
    for (const Image& file :
         {with_multiboot2(elf32()), with_multiboot2(elf64()), flat_multiboot2()}) {
        Guest guest;
        guest.load(file);
        Bytes info = guest.bytes(guest.entry.gpr[rbx], guest.word(guest.entry.gpr[rbx]));
        auto tag = [&](multiboot2::Tag type) {
            std::string found;
            multiboot2::for_each_tag(info, type,
                                     [&](Bytes body) { found.append(body.begin(), body.end()); });
            return found;
        };
        CHECK(guest.entry.gpr[rax] == 0x36d7'6289);
        CHECK(guest.entry.rip == 2 * MiB + entry_offset);
        CHECK(guest.holds_payload(2 * MiB, bss_size));
        CHECK(read_at<u64>(info, info.size() - 8) == u64{8} << 32);
        CHECK(tag(multiboot2::Tag::command_line) == std::string(awkward_text) + '\0');
        CHECK(tag(multiboot2::Tag::old_rsdp) == rsdp_text.substr(0, 20));
        CHECK(tag(multiboot2::Tag::new_rsdp) == rsdp_text);

        auto module =
            read_at<multiboot2::Module>(Image().put(0, tag(multiboot2::Tag::module)), 0).value();
        CHECK(guest.holds_initrd(module.start, module.end - module.start));
        Ranges map;
        multiboot2::for_each_memory_range(
            info, [&](auto range) { map.push_back({range.base, range.size, range.type}); });
        CHECK(map == small_map());
    }
}

TEST_CASE("a relocatable Multiboot2 kernel moves into its range") {
    Guest guest;
    guest.load(with_multiboot2(elf64(), {10, 24, 3 * MiB, 8 * MiB, 2 * MiB, 0}));
    CHECK(guest.entry.rip == 4 * MiB + entry_offset);
    CHECK(guest.holds_payload(4 * MiB, bss_size));
    check_refused(with_multiboot2(elf64(), {10, 24, 3 * MiB, 4 * MiB, 2 * MiB, 0}), "does not fit");
}

TEST_CASE("the boot information gives way to a kernel in low memory") {
    Guest guest;
    guest.load(with_multiboot1(elf32(68 * KiB)));
    CHECK(guest.holds_payload(68 * KiB, bss_size));
    CHECK(guest.text(guest.word(guest.entry.gpr[rbx] + 16)) == awkward_text);
}

TEST_CASE("every protocol starts in flat protected mode, with a GDT that agrees") {
    for (const Image& file : every_format()) {
        Guest guest;
        std::memset(&guest.entry, 0xff, sizeof(guest.entry));
        guest.load(file);
        const CpuState& entry = guest.entry;
        CHECK(entry.cr0 == 0x11);
        CHECK((entry.cr4 | entry.efer | entry.gpr[rbp] | entry.gpr[rdi]) == 0);
        CHECK(entry.rflags == 2);
        CHECK(entry.segment[cs].attributes == 0xc9b);
        CHECK(entry.segment[ss].attributes == 0xc93);
        CHECK(entry.tr.attributes == 0x8b);
        CHECK(entry.ldtr.attributes == 0);
        CHECK(guest.quad(entry.gdtr.base + entry.segment[cs].selector) == 0x00cf'9b00'0000'ffff);
        CHECK(guest.quad(entry.gdtr.base + entry.segment[ds].selector) == 0x00cf'9300'0000'ffff);
    }
}

TEST_CASE("the memory that a refusal asks for is enough, and no less is") {
    check_refused(bzimage(), "need 23M", Subject::memory, {22 * MiB, 2 * MiB + 1, 0});
    CHECK(check_guest(bzimage(), {23 * MiB, 2 * MiB + 1, 0}).has_value());
    check_refused(flat_multiboot1(), "needs 3M", Subject::memory, {0, 0, 0});
    CHECK(check_guest(flat_multiboot1(), {3 * MiB, 0, 0}).has_value());
    check_refused(bzimage(), "make it smaller", Subject::initrd, {8 * GiB, 2 * GiB, 0});
    check_refused(flat_multiboot1(), "make it smaller", Subject::initrd, {8 * GiB, ~u64{0}, 0});
}

TEST_CASE("a command line is refused rather than cut off") {
    Image pvh = elf64(2 * MiB, pvh_notes_size);
    for (const Image& file : {bzimage(), with_pvh_notes(pvh, "linux")}) {
        CHECK(check_guest(file, {32 * MiB, 0, 2047}).has_value());
        check_refused(file, "at most 2047", Subject::command_line, {32 * MiB, 0, 2048});
    }
    CHECK(check_guest(with_pvh_notes(pvh), {32 * MiB, 0, 65535}).has_value());
    check_refused(flat_multiboot2(), "at most 65535", Subject::command_line,
                  {32 * MiB, 0, ~u64{0}});
}

TEST_CASE("a file that is no kernel is called what it is") {
    check_refused({}, "empty");
    check_refused(Image().put(0, "\x1f\x8b\x08"), "gzip");
    check_refused(Image().put(0, "070701000"), "an initrd");
    check_refused(Image().put(0x8001, "CD001"), "CD image");
    check_refused(elf64(), "ordinary ELF program");
    check_refused(elf64().put<u16>(18, {183}), "another kind of CPU");
    check_refused(Image().put(0, "hello"), "no known format");
    check_refused(flat_multiboot1().put<u32>(header_offset + 8, {1}), "no known format");
}

TEST_CASE("a kernel with impossible wishes is refused") {
    check_refused(with_multiboot1(elf32(0xe'0000)), "BIOS area");
    check_refused(with_multiboot1(elf32(3 * GiB)), "beyond 3 GiB");
    check_refused(with_multiboot1(elf64(~u64{0} - 8)), "above 4 GiB");
    check_refused(with_multiboot1(elf32().put<u32>(24, {4})), "entry point");
    check_refused(with_multiboot1(elf32().put<u32>(84, {1, 0, 0, 2 * MiB + 8, 8, 8})), "overlap");
    check_refused(with_multiboot1(elf32(), 1 << 7), "flag 7");
    check_refused(with_multiboot1(payload()), "no load addresses");
    check_refused(flat_multiboot1().put<u32>(header_offset + 16, {MiB}), "contradict");
    check_refused(with_multiboot2(elf32(), {99, 8}), "header tag 99");
    check_refused(with_multiboot2(elf32(), {1, 16, 6, 99}), "information tag 99");
    check_refused(with_multiboot2(elf32(), {3, 0}), "impossible size");
    check_refused(bzimage().put<u16>(0x206, {0x204}), "older than");
    constexpr u32 optional = 1 << 16;
    Image modest = with_multiboot2(elf32(), {99 | optional, 8, 1 | optional, 16, 6, 99});
    CHECK(check_guest(modest, {32 * MiB, 0, 0}).has_value());
}

TEST_CASE("a kernel is refused at every shorter length, and as truncated once it is recognisable") {
    for (const Image& file : every_format()) {
        // A bzImage gives its size in paragraphs.
        size_t slack = file == bzimage() ? 15 : 0;
        for (size_t size = 0; size < file.size() - slack; ++size) {
            bool recognisable = size >= header_offset + 16 || (size >= 4 && file[0] == 0x7f);
            check_refused(Image(file.data(), file.data() + size), recognisable ? "truncated" : "");
        }
    }
}

}  // namespace
}  // namespace cairn::test
