// The bus, its interrupts and virtio's transport, with the entropy source as the device.
#include "test/host/virtio/rig.hpp"

#include <doctest/doctest.h>

namespace cairn::vmm::test {
namespace {

constexpr u64 buffer = 0x8000;
constexpr u16 writable = Descriptor::writable;

struct Bench : Rig {
    Bench() { driver.start(); }

    /// Returns whether the device answered.
    bool ask() {
        driver.send({{buffer, 8, writable}});
        return driver.take_used().has_value();
    }

    void expect_broken(std::string_view reason) {
        CHECK(driver.status() == 0x4f);
        CHECK(take_interrupt(chipset) == Driver::configuration_vector);
        CHECK(read_memory(driver.causes, 1) == 2);
        REQUIRE(logged.size() == 1);
        CHECK(logged[0].find(reason) != std::string::npos);
        CHECK(!ask());
        driver.start();
        CHECK(ask());
    }

    u64 read_memory(u64 address, unsigned size = 4) {
        return chipset.read_memory(0, {address}, size);
    }
    void write_memory(u64 address, u32 value) { chipset.write_memory(0, {address}, 4, value); }

    Driver driver{*this, entropy_slot};
};

}  // namespace

TEST_CASE_FIXTURE(Rig, "bus 0 has a host bridge and the devices, and nothing else answers") {
    CHECK(read_configuration(0, 0x0a, 2) == 0x0600);
    CHECK(read_configuration(entropy_slot, 0) == 0x1044'1af4);
    CHECK(read_configuration(disk_slot, 0) == 0x1042'1af4);
    CHECK(read_configuration(disk_slot, 8) == 0x0180'0001);
    CHECK(read_configuration(3, 0, 2) == 0xffff);
    for (u32 address : {0x0000'0800U, 0x8000'0900U, 0x8001'0800U, 0x8100'0800U}) {
        chipset.write_port(0xcf8, 4, address);
        CHECK(chipset.read_port(0xcfc, 4) == 0xffff'ffff);
    }
    write_configuration(disk_slot, 0, 0);
    CHECK(read_configuration(disk_slot, 0) == 0x1042'1af4);
    chipset.write_port(0xcfb, 1, 1);
    CHECK(chipset.read_port(0xcf8, 4) == 0x8000'1000);
}

TEST_CASE_FIXTURE(Bench, "BARs tell their sizes, move, and answer only while they are on") {
    u32 sizes[] = {0xffff'fff1, 0xffff'f000, 0xffff'f000, 0, 0, 0, 0, 0, 0};
    for (unsigned offset : {0x10, 0x14, 0x18, 0x1c, 0x24, 0x30}) {
        write_configuration(disk_slot, offset, ~0U);
        CHECK(read_configuration(disk_slot, offset) == sizes[(offset - 0x10) / 4]);
    }
    write_configuration(entropy_slot, 0x10, 0x5000);
    write_configuration(entropy_slot, 0x14, 0xd000'0000);
    CHECK(driver.status() == 0xff);
    CHECK(!ask());

    Driver moved(*this, entropy_slot);
    CHECK(moved.notify_port == 0x5000);
    CHECK(moved.status() == 15);
    write_configuration(entropy_slot, 4, 4, 2);
    CHECK(moved.status() == 0xff);
    moved.notify();
    CHECK(!driver.take_used());
    write_configuration(entropy_slot, 4, 6, 2);
    chipset.write_memory(0, {moved.notify_address}, 2, 0);
    CHECK(driver.take_used());
}

TEST_CASE_FIXTURE(Bench, "a masked vector stays pending, and goes once where it then points") {
    bool whole_function = false;
    SUBCASE("the vector's mask") {}
    SUBCASE("the function's mask") {
        whole_function = true;
    }
    auto mask = [&](bool masked) {
        if (whole_function)
            write_configuration(entropy_slot, driver.msix_control, masked ? 0xc000 : 0x8000, 2);
        else
            write_memory(driver.msix_table + 28, masked);
    };
    mask(true);
    CHECK(ask());
    CHECK(ask());
    CHECK(take_interrupt(chipset) == 0);
    CHECK(read_memory(driver.msix_pending, 8) == 2);
    write_memory(driver.msix_table + 16, 0xfee0'1000);
    chipset.take_changed();
    mask(false);
    CHECK(chipset.take_changed() == 2);
    CHECK(take_interrupt(chipset, 1) == Driver::queue_vector);
    CHECK(take_interrupt(chipset, 1) == 0);
    CHECK(read_memory(driver.msix_pending) == 0);
}

TEST_CASE_FIXTURE(Bench, "a message to RAM, or for a vector that does not exist, goes nowhere") {
    write_memory(driver.msix_table + 16, 0x9000);
    CHECK(ask());
    CHECK(peek<u32>(0x9000) == 0);
    driver.write(common::queue_vector, 2, 2);
    CHECK(driver.read(common::queue_vector, 2) == 0xffff);
    CHECK(ask());
    CHECK(take_interrupt(chipset) == 0);
}

TEST_CASE_FIXTURE(Bench, "without MSI-X the line stays up until the ISR status is read") {
    write_configuration(entropy_slot, driver.msix_control, 0, 2);
    u32 line = read_configuration(entropy_slot, 0x3c, 1);
    write_memory(0xfec0'0000, 0x10 + 2 * line);
    write_memory(0xfec0'0010, 0xa050);
    write_configuration(entropy_slot, 4, 0x407, 2);
    CHECK(ask());
    CHECK(take_interrupt(chipset) == 0);
    CHECK((read_configuration(entropy_slot, 6, 2) & 8) == 8);
    write_configuration(entropy_slot, 4, 7, 2);
    CHECK(take_interrupt(chipset) == 0x50);
    CHECK(chipset.acknowledge_interrupt(0) == 0x50);
    CHECK(read_memory(driver.causes, 1) == 1);
    chipset.end_interrupt(0);
    CHECK(take_interrupt(chipset) == 0);
    CHECK(read_memory(driver.causes, 1) == 0);
}

TEST_CASE_FIXTURE(Bench, "the registers can be reached through configuration space") {
    write_configuration(entropy_slot, driver.window + 4, 1, 1);
    write_configuration(entropy_slot, driver.window + 8, common::status);
    write_configuration(entropy_slot, driver.window + 12, 1);
    CHECK(read_configuration(entropy_slot, driver.window + 16, 1) == 15);
    write_configuration(entropy_slot, driver.window + 16, 0xff00);
    CHECK(driver.status() == 0);
}

TEST_CASE_FIXTURE(Bench, "features that are not offered, or lack version 1, are refused") {
    for (u64 features : {u64{0}, bit(32) | bit(34), bit(32)}) {
        driver.write(common::status, 1, 0);
        driver.accept(features);
        CHECK(driver.status() == (features == bit(32) ? 11 : 3));
    }
}

TEST_CASE_FIXTURE(Bench, "a device that is quiesced, or no bus master, takes its chains later") {
    entropy.set_quiesced(true);
    CHECK(!ask());
    entropy.set_quiesced(false);
    CHECK(driver.take_used());
    write_configuration(entropy_slot, 4, 3, 2);
    CHECK(!ask());
    write_configuration(entropy_slot, 4, 7, 2);
    CHECK(driver.take_used());
}

TEST_CASE_FIXTURE(Bench, "the event indices hold back interrupts, also where the indices wrap") {
    driver.start(0, 4);
    driver.link(driver.descriptors, 0, {{buffer, 1, writable}});
    unsigned wrong = 0;
    for (unsigned count = 1; count < 66'000; ++count) {
        driver.offer(0);
        driver.notify();
        wrong += peek<u16>(driver.used + 4 + 8 * 4) != u16(count);
        wrong += (take_interrupt(chipset) != 0) != (count % 3 == 1);
        while (count % 3 == 0 && driver.take_used()) {
        }
    }
    CHECK(wrong == 0);
}

TEST_CASE_FIXTURE(Bench, "without event indices, a flag holds back interrupts") {
    driver.start(Driver::event_index);
    for (u16 flags : {1, 0}) {
        poke(driver.available, flags);
        CHECK(ask());
        CHECK(take_interrupt(chipset) == (flags ? 0 : Driver::queue_vector));
    }
}

TEST_CASE("a broken chain stops the device until it is reset") {
    constexpr u16 next = Descriptor::has_next, indirect = Descriptor::indirect;
    constexpr u64 table = 0x9000;
    struct Case {
        const char* reason;
        std::vector<Descriptor> chain;
        Descriptor in_table{buffer, 8, writable};
    };
    for (const Case& one : std::vector<Case>{
             {"loops", {{buffer, 8, next, 0}}},
             {"loops", {{buffer, 0, next, 0}}},
             {"loops", {{table, 16, indirect}}, {buffer, 8, next, 0}},
             {"beyond its table", {{buffer, 8, next, 128}}},
             {"beyond its table", {{table, 16, indirect}}, {buffer, 8, next, 1}},
             {"indirect", {{table, 16, indirect}}, {table, 16, indirect}},
             {"indirect", {{table, 0, indirect}}},
             {"indirect", {{table, 17, indirect}}},
             {"indirect", {{table, 16, indirect | next, 1}}},
             {"indirect", {{2 * MiB - 16, 32, indirect}}},
             {"indirect", {{~u64{15}, 32, indirect}}},
             {"follows a writable", {{buffer, 8, writable}, {buffer, 8}}},
             {"4 GiB", {{0, 1U << 31, writable}, {0, 1U << 31, writable}}},
         }) {
        CAPTURE(one.reason);
        Bench bench;
        bench.poke(table, one.in_table);
        bench.driver.send(one.chain);
        bench.expect_broken(one.reason);
    }
}

TEST_CASE_FIXTURE(Bench, "a wild index or head stops the device until it is reset") {
    const char* reason = "index is out of bounds";
    SUBCASE("too far ahead") {
        poke<u16>(driver.available + 2, 129);
    }
    SUBCASE("backwards") {
        poke<u16>(driver.available + 2, 0xffff);
    }
    SUBCASE("head") {
        driver.offer(128);
        reason = "names no descriptor";
    }
    driver.notify();
    expect_broken(reason);
}

TEST_CASE_FIXTURE(Bench, "a queue with a bad size or place is not enabled") {
    using Case = std::tuple<u32, unsigned, u64>;
    for (auto [offset, size, value] :
         {Case{common::queue_size, 2, 0}, Case{common::queue_size, 2, 96},
          Case{common::queue_size, 2, 256}, Case{common::descriptors, 8, 8},
          Case{common::available, 8, 3 * GiB}, Case{common::used, 8, 2 * MiB - 1028}}) {
        driver.write(common::status, 1, 0);
        driver.write(offset, size, value);
        driver.write(common::queue_enable, 2, 1);
        CHECK(driver.read(common::queue_enable, 2) == 0);
        CHECK(driver.status() == 0x40);
    }
}

TEST_CASE_FIXTURE(Bench, "entropy fills any split of buffers, up to 256 bytes a request") {
    driver.link(0x9000, 0, {{buffer + 0x100, 0, writable}, {buffer + 0x200, 1000, writable}});
    driver.send({{buffer, 8, writable}, {0x9000, 32, Descriptor::indirect}});
    CHECK(driver.take_used() == Used{0, 256});
    CHECK(peek<u64>(buffer) == 1);
    CHECK(peek<u64>(buffer + 0x200) == 2);
    CHECK(peek<u64>(buffer + 0x200 + 240) == 32);
    CHECK(peek<u64>(buffer + 0x200 + 248) == 0);
}

TEST_CASE_FIXTURE(Bench, "a generator that fails stops the device, which makes nothing up") {
    next_random.reset();
    CHECK(!ask());
    CHECK(peek<u64>(buffer) == 0);
    next_random = 1;
    expect_broken("generator has failed");
}

TEST_CASE_FIXTURE(Bench, "a flood of bad requests takes few lines of the log") {
    for (unsigned count = 0; count < 1024; ++count) {
        driver.send({{3 * GiB, 8, writable}});
        REQUIRE(driver.take_used() == Used{0, 0});
    }
    CHECK(logged.size() == 10 + 7);
    CHECK(logged.back().ends_with("(1024 errors so far)"));
}

}  // namespace cairn::vmm::test
