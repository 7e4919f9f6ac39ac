// The bus as a whole, and the ACPI tables that describe it.
#include "test/host/devices/board.hpp"
#include "vmm/acpi/tables.hpp"

#include <cairn/acpi.hpp>
#include <numeric>
#include <vector>

namespace cairn::vmm::test {

TEST_CASE_FIXTURE(Board, "where there is no device, reads give all ones") {
    CHECK(in(0x2f8) == 0xff);
    CHECK(read_port(0xffff, 4) == 0xffff'ffff);
    CHECK(read_port(0x3ff, 2) == 0xff00);
    CHECK(read_memory(0, {0xfed0'0000}, 8) == ~u64{0});
    CHECK(read_memory(0, {0x1'fee0'0030}, 2) == 0xffff);
    CHECK(read_memory(0, {0xfee0'0032}, 1) == 5);
}

TEST_CASE_FIXTURE(Board, "frequent accesses neither read the clock nor ask for attention") {
    set_apic(0x320, 0x4'00ec);
    clear_changed(0);
    u64 before = clock_reads;
    in(0x3fd);
    out(0x21, u8(in(0x21)));
    out(0x20, 0x20);
    out(0x80, 0);
    apic(0x30);
    io_apic(1);
    eoi();
    CHECK(!changed(0));
    CHECK(write_msr(0, 0x6e0, 1000));
    CHECK(clock_reads == before);
}

namespace {

struct Tables {
    explicit Tables(platform::Equipment equipment = {}) {
        REQUIRE(write_acpi_tables(memory, {base}, equipment));
    }

    static u8 sum(Bytes bytes) { return u8(std::accumulate(bytes.begin(), bytes.end(), 0U)); }

    Bytes table(u64 address, const char (&signature)[5]) const {
        Bytes bytes =
            acpi::map_table({address}, acpi::signature(signature), [&](auto at, u64 size) {
                REQUIRE(fits(at.value - base, size, memory.size()));
                return Bytes(memory).subspan(at.value - base, size);
            });
        REQUIRE(!bytes.empty());
        CHECK(sum(bytes) == 0);
        return bytes;
    }

    Bytes listed(unsigned index, const char (&signature)[5]) const {
        u64 address = *read_at<u64>(table(*read_at<u64>(memory, 24), "XSDT"), 36 + 8 * index);
        CHECK(*read_at<u32>(table(*read_at<u32>(memory, 16), "RSDT"), 36 + 4 * index) == address);
        return table(address, signature);
    }

    static constexpr u64 base = platform::acpi_tables.value;
    std::vector<u8> memory = std::vector<u8>(platform::acpi_tables_size, 0xaa);
};

}  // namespace

TEST_CASE("the MADT lists every CPU, up to the most there can be") {
    for (unsigned cpus = 1; cpus <= platform::max_cpus; ++cpus) {
        Tables tables({cpus, true});
        CHECK(Tables::sum(Bytes(tables.memory).first(20)) == 0);
        CHECK(Tables::sum(Bytes(tables.memory).first(36)) == 0);
        unsigned found = 0;
        acpi::for_each_entry(tables.listed(1, "APIC"), acpi::MadtEntry::local_apic,
                             [&](Bytes entry) { CHECK(entry[3] == found++); });
        CHECK(found == cpus);
    }
}

TEST_CASE_FIXTURE(Board, "a guest that follows the tables can tell time, power off and reset") {
    Tables tables;
    Bytes fadt = tables.listed(0, "FACP");
    CHECK(*read_at<u32>(fadt, 36) % 64 == 0);
    CHECK(cmos(fadt[108]) == 0x20);
    tsc = gigahertz;
    CHECK(read_port(*read_at<u16>(fadt, 76), 4) == 3'579'545);

    Bytes dsdt = tables.table(*read_at<u64>(fadt, 140), "DSDT");
    auto name = std::ranges::search(dsdt, std::string_view("_S5_"));
    REQUIRE(!name.empty());
    u8 sleep_type = name.end()[6];  // After the opcode, the length, the count and a prefix.
    write_port(*read_at<u16>(fadt, 64), 2, sleep_type << 10 | 1 << 13);
    CHECK(power_request() == PowerRequest::power_off);
    out(*read_at<u16>(fadt, 120), fadt[128]);
    CHECK(power_request() == PowerRequest::reset);
}

TEST_CASE("the DSDT has a COM2 only if the machine has") {
    constexpr u8 resources[] = {0x47, 1, 0xf8, 2, 0xf8, 2, 1, 8, 0x22, 1 << 3, 0};
    for (bool has_com2 : {false, true}) {
        Tables tables({1, has_com2});
        Bytes dsdt = tables.table(*read_at<u64>(tables.listed(0, "FACP"), 140), "DSDT");
        CHECK(std::ranges::search(dsdt, resources).empty() != has_com2);
    }
}

TEST_CASE("the DSDT has a PCI window above the RAM only if the machine has") {
    constexpr u8 descriptor[] = {0x8a, 43, 0, 0, 0x0c, 1};
    for (u64 end : {8 * GiB, 12 * GiB}) {
        Tables tables({1, false, {8 * GiB, end}});
        Bytes dsdt = tables.table(*read_at<u64>(tables.listed(0, "FACP"), 140), "DSDT");
        auto found = std::ranges::search(dsdt, descriptor);
        REQUIRE(found.empty() == (end == 8 * GiB));
        using Fields = std::array<u64, 5>;
        if (!found.empty())
            CHECK(read_at<Fields>(dsdt, found.end() - dsdt.begin()) ==
                  Fields{0, 8 * GiB, end - 1, 0, 4 * GiB});
    }
}

TEST_CASE("tables that cannot be placed are refused") {
    for (size_t size = 0; size < 700; ++size) {
        std::vector<u8> small(size);
        REQUIRE(!write_acpi_tables(small, platform::acpi_tables, {}));
    }
    std::vector<u8> memory(page_size);
    CHECK(!write_acpi_tables(memory, {0xe'0010}, {}));
    CHECK(!write_acpi_tables(memory, {0xffff'ff00}, {}));
    CHECK(!write_acpi_tables(memory, platform::acpi_tables, {0}));
    CHECK(!write_acpi_tables(memory, platform::acpi_tables, {platform::max_cpus + 1}));
}

}  // namespace cairn::vmm::test
