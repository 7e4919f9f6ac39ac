// The gateway to RAM and the page walk.
#include "test/host/emulator/machine.hpp"

namespace cairn::vmm::test {
namespace {

using namespace page_entry;

struct Paged : Machine {
    static constexpr u64 linear = 0x7f12'3456'7000, frame = 0x9000;
    static constexpr u32 reserved_fault = page_fault::present | page_fault::reserved;

    Attempt<GuestPhysical> translate(u64 where, Access access = Access::read) {
        return PageWalker(memory, state, physical_bits).translate({where}, access);
    }
};

TEST_CASE("RAM continues above 4 GiB, and no access reaches into the hole or past the end") {
    std::vector<u8> ram(3 * page_size);
    GuestMemory memory(ram, {2 * page_size});
    CHECK(memory.write<u32>({4 * GiB + 1}, 0x1122'3344));
    CHECK(ram[2 * page_size + 1] == 0x44);
    CHECK(memory.read<u16>({4 * GiB + 3}) == 0x1122);
    CHECK(memory.fill({2 * page_size - 2}, 2, 7));
    CHECK(memory.read<u16>({2 * page_size - 2}) == 0x0707);

    auto before = ram;
    u8 buffer[4] = {1, 2, 3, 4};
    for (u64 where : {2 * page_size - 3, 2 * page_size, 4 * GiB - 1, 4 * GiB + page_size - 3,
                      ~u64{0} - 1, bit(63)}) {
        CAPTURE(where);
        CHECK(!memory.read<u32>({where}));
        CHECK(!memory.write<u32>({where}, 1));
        CHECK(!memory.read_bytes({where}, buffer));
        CHECK(!memory.write_bytes({where}, buffer));
        CHECK(!memory.fill({where}, 4, 1));
        CHECK(!memory.compare_exchange<u32>({where}, 0, 1));
    }
    CHECK(!memory.fill({8}, ~u64{0} - 4));
    CHECK(!memory.fill({4 * GiB + 8}, ~u64{0} - 4));
    CHECK(ram == before);
}

TEST_CASE("an exchange needs the expected value and an aligned address") {
    Machine m;
    CHECK(m.memory.compare_exchange<u32>({8}, 0, 5));
    CHECK(!m.memory.compare_exchange<u32>({8}, 0, 6));
    CHECK(!m.memory.compare_exchange<u32>({18}, 0, 6));
    CHECK(m.get(8) == 5);
}

TEST_CASE("a walk marks every entry accessed, and the last one dirty for an allowed write") {
    Paged m;
    m.map(m.linear, m.frame, present);
    for (unsigned level : {1, 2, 3})
        m.put(m.slot(m.linear, level), m.get(m.slot(m.linear, level)) & ~accessed);
    CHECK(m.translate(m.linear + 5).value().value == m.frame + 5);
    CHECK(!m.translate(m.linear, Access::write));
    for (unsigned level : {0, 1, 2, 3})
        CHECK((m.get(m.slot(m.linear, level)) & (accessed | dirty)) == accessed);

    m.map(m.linear, m.frame, all_rights | accessed);
    CHECK(m.translate(m.linear, Access::write));
    CHECK(m.get(m.slot(m.linear)) == (m.frame | marked));
    CHECK(!(m.get(m.slot(m.linear, 1)) & dirty));
}

TEST_CASE("rights are checked at every level, with the right error codes") {
    using enum Access;
    constexpr int allowed = -1;
    constexpr u64 ac = rflags::alignment_check;
    struct Case {
        u64 flipped;  ///< In an entry with all rights.
        u64 privilege;
        Access access;
        int error_code;
        u64 cr4 = 0, rflags = 0, cr0_cleared = 0, efer_cleared = 0;
    };
    const Case cases[] = {
        {present, 0, read, 0},
        {present, 3, write, 6},
        {present, 0, fetch, 0x10},
        {present, 0, fetch, 0, 0, 0, 0, efer::nxe},
        {present | bit(45), 0, read, 0},
        {writable, 0, write, 3},
        {writable, 0, write, allowed, 0, 0, cr0::wp},
        {writable, 3, write, 7, 0, 0, cr0::wp},
        {writable, 3, read, allowed},
        {user, 3, read, 5},
        {user, 3, fetch, 0x15},
        {user, 2, write, allowed},
        {no_execute, 0, fetch, 0x11},
        {no_execute, 3, write, allowed},
        {no_execute, 0, read, 9, 0, 0, 0, efer::nxe},
        {bit(40), 3, write, 0xf},
        {bit(52), 0, read, allowed},
        {0, 0, fetch, 0x11, cr4::smep},
        {0, 0, fetch, 0x11, cr4::smep, 0, 0, efer::nxe},
        {0, 3, fetch, allowed, cr4::smep},
        {user, 0, fetch, allowed, cr4::smep},
        {0, 0, read, 1, cr4::smap},
        {0, 0, write, 3, cr4::smap},
        {0, 0, write, allowed, cr4::smap, ac},
        {0, 0, fetch, allowed, cr4::smap},
        {user, 0, write, allowed, cr4::smap},
    };
    for (const Case& test : cases) {
        for (unsigned level : {0, 1, 2, 3}) {
            CAPTURE(&test - cases);
            CAPTURE(level);
            Paged m;
            m.map(m.linear, m.frame);
            m.put(m.slot(m.linear, level), m.get(m.slot(m.linear, level)) ^ test.flipped);
            m.state.privilege = test.privilege;
            m.state.cr4 |= test.cr4;
            m.state.rflags |= test.rflags;
            m.state.cr0 &= ~test.cr0_cleared;
            m.state.efer &= ~test.efer_cleared;
            auto result = m.translate(m.linear, test.access);
            if (test.error_code == allowed)
                CHECK(result.value().value == m.frame);
            else
                CHECK(fails_with(result, page_fault_at(m.linear, test.error_code)));
        }
    }
}

TEST_CASE("large pages are 2 MiB or 1 GiB, and aligned") {
    for (u64 flags : {marked, all_rights}) {
        for (unsigned level : {1, 2}) {
            Paged m;
            u64 size = bit(12 + 9 * level);
            m.put(m.slot(m.linear, level), 8 * GiB | bit(12) | large | flags);
            CHECK(m.translate(m.linear - page_size).value().value ==
                  8 * GiB + (m.linear - page_size) % size);
            m.put(m.slot(m.linear, level), size / 2 | large | flags);
            CHECK(fails_with(m.translate(m.linear), page_fault_at(m.linear, m.reserved_fault)));
        }
        Paged m;
        m.put(m.slot(m.linear, 3), large | flags);
        CHECK(fails_with(m.translate(m.linear), page_fault_at(m.linear, m.reserved_fault)));
    }
}

TEST_CASE("32-bit paging has 4 MiB pages, above 4 GiB too, only with PSE") {
    Paged m;
    m.state.efer = m.state.cr4 = 0;
    m.state.cr3 = 0x8000;
    m.put<u32>(0x8000 + 4 * 0x301, 0x9000 | large | all_rights);
    m.put<u32>(0x9000 + 4 * 0x202, 0xabcd'e000 | all_rights);
    CHECK(m.translate(0xc060'2123, Access::write).value().value == 0xabcd'e123);
    CHECK(m.get(0x9000 + 4 * 0x202) == (0xabcd'e000 | marked));

    m.state.cr4 = cr4::pse;
    m.put<u32>(0x8000 + 4 * 0x301, 0x8000'0000 | 5 << 13 | large | all_rights);
    CHECK(m.translate(0xc060'2123).value().value == 0x5'8020'2123);
    m.put<u32>(0x8000 + 4 * 0x301, bit(21) | large | all_rights);
    CHECK(fails_with(m.translate(0xc060'2123), page_fault_at(0xc060'2123, m.reserved_fault)));
}

TEST_CASE("PAE paging prefers the PDPTEs that the CPU holds to those in memory") {
    Paged m;
    m.state.efer = efer::nxe;
    m.state.cr3 = 0x8020;
    m.put<u64>(0x8020 + 8 * 3, 0x9000 | present);
    m.put<u64>(0x9000 + 8 * 3, 0xa000 | all_rights);
    m.put<u64>(0xa000 + 8 * 2, 0x12'3456'7000 | all_rights);
    m.state.privilege = 3;
    CHECK(m.translate(0xc060'2123, Access::write).value().value == 0x12'3456'7123);
    CHECK(fails_with(m.translate(0x1000), page_fault_at(0x1000, page_fault::user)));

    m.state.pdpte[3] = 0xb000 | present;
    m.put<u64>(0xb000 + 8 * 3, 2 * MiB | large | all_rights);
    CHECK(m.translate(0xc060'2123).value().value == 2 * MiB + 0x2123);
    m.put<u64>(0xb000 + 8 * 3, bit(55) | large | all_rights);
    CHECK(fails_with(m.translate(0xc060'2123), page_fault_at(0xc060'2123, 0xd)));
}

TEST_CASE("tables outside RAM and five-level paging are unsupported") {
    Paged m;
    m.put(m.slot(m.linear, 1), m.device | marked);
    CHECK(fails_with(m.translate(m.linear), Failure::unsupported()));
    m.state.cr4 |= cr4::la57;
    CHECK(fails_with(m.translate(m.data), Failure::unsupported()));
    CHECK(m.log.empty());
}

}  // namespace
}  // namespace cairn::vmm::test
